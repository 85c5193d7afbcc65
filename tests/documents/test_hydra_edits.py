"""A file is read with its tree, and Hydra finds in its copy the listed changes and no others."""

import random
from pathlib import Path

import pytest
from hydra.errors import HydraException

from gpufit.config.references import leaves
from gpufit.core.errors import GpufitError
from gpufit.documents import REMOVE, read_document, with_changes
from gpufit.documents.hydra import Composed
from tests.hydra_trees import TEMPLATE, RandomTree, by_hydra, trips_hydra, write_tree

BATCH, STEPS = ("data", "batch_size"), ("trainer", "accumulate_grad_batches")


@pytest.fixture
def read(tmp_path):
    def read(name, files=TEMPLATE):
        return read_document(write_tree(tmp_path, files) / name)

    return read


def save_copy(document, changes):
    copy = document.path.with_name("copy.yaml")
    copy.write_bytes(document.edit(changes).raw)
    return copy.read_text()


def test_an_inherited_value_knows_its_file_and_line(read, tmp_path):
    document = read("train.yaml")
    assert document.data == by_hydra(tmp_path, "train")
    assert document.place(("trainer", "max_epochs")) == (tmp_path / "trainer/default.yaml", 2)
    assert (document.line(BATCH), document.line(("seed",))) == (None, 9)


def test_self_moves_no_further_than_it_must(read, tmp_path):
    document, changes = read("train.yaml"), {BATCH: 4, STEPS: 12}
    text = save_copy(document, changes)
    assert "  - data: poems\n  - _self_  # first\n  - trainer: gpu\n" in text
    assert by_hydra(tmp_path, "copy") == with_changes(document.data, changes)
    assert by_hydra(tmp_path, "copy", ["experiment=big"])["seed"] == 2


def test_self_moves_within_brackets(read):
    edited = read("eval.yaml").edit({BATCH: 4})
    assert edited.text.startswith("defaults: [{data: poems}, _self_, {trainer: gpu}]\n")


def test_an_experiment_is_read_with_its_primary_config(read, tmp_path):
    files = TEMPLATE | {"train_t4_optimized.yaml": TEMPLATE["train.yaml"]}
    document, changes = read("experiment/big.yaml", files), {BATCH: 2, STEPS: 3}
    assert document.data == by_hydra(tmp_path, "train", ["experiment=big"])
    assert save_copy(document, changes).startswith(TEMPLATE["experiment/big.yaml"])
    assert by_hydra(tmp_path, "train", ["experiment=copy"]) == with_changes(document.data, changes)


def test_an_experiment_that_no_list_names_is_appended(read, tmp_path):
    files = TEMPLATE | {"runs/long/a.yaml": "# @package _global_\nseed: 5\n"}
    assert read("runs/long/a.yaml", files).data == by_hydra(tmp_path, "train", ["+runs=long/a"])


def test_with_two_primary_configs_an_experiment_is_a_fragment(read):
    document = read("experiment/big.yaml", TEMPLATE | {"tune.yaml": TEMPLATE["train.yaml"]})
    assert (document.data, document.parsed.is_whole) == ({"seed": 2}, False)
    assert document.parsed.composition.missing == ["data/letters"]


def test_a_group_file_keeps_its_own_spelling_of_keys(read):
    document = read("trainer/gpu.yaml")
    assert (document.data["max_epochs"], document.parsed.is_whole) == (4, False)
    assert document.edit({("max_epochs",): 1}).text.endswith("accelerator: gpu\nmax_epochs: 1\n")


def test_a_relative_path_finds_the_tree_above_it(read, tmp_path, monkeypatch):
    whole = read("experiment/big.yaml").data
    monkeypatch.chdir(tmp_path / "experiment")
    assert read_document(Path("big.yaml")).data == whole


def test_an_inherited_list_is_written_whole(read):
    edited = read("train.yaml").edit({("data", "split", 0): 6})
    assert "split: [6, 1, 1]" in edited.text


def test_a_quoted_number_stays_quoted(read):
    edited = read("a.yaml", {"a.yaml": "defaults: [absent]\nsize: '8'\n"}).edit({("size",): 4})
    assert edited.text == "defaults: [absent]\nsize: '4'\n"


@pytest.mark.parametrize(
    "primary",
    [
        "defaults: [_self_, {data: poems}]\ndata: {max_length: 9}",
        "defaults: [_self_, from_code, {data: poems}]",
    ],
    ids=["it would revive another value", "it would pass an unknown config"],
)
def test_where_self_cannot_move_the_command_line_is_the_next_step(read, primary):
    with pytest.raises(GpufitError, match=r"poems\.yaml:1: data\.batch_size") as caught:
        read("a.yaml", TEMPLATE | {"a.yaml": primary}).edit({BATCH: 4, STEPS: 12})
    assert caught.value.hint.endswith("data.batch_size=4 +trainer.accumulate_grad_batches=12")


def test_only_the_command_line_removes_an_inherited_key(read):
    with pytest.raises(GpufitError) as caught:
        read("train.yaml").edit({("trainer", "accelerator"): REMOVE})
    assert "~trainer.accelerator" in caught.value.hint


@pytest.mark.parametrize("name", ["train.yaml", "experiment/big.yaml"])
def test_crlf_a_bom_and_a_missing_last_newline_are_kept(read, name):
    def on_windows(text):
        return "\ufeff" + text.rstrip("\n").replace("\n", "\r\n")

    clean = read(name).edit({BATCH: 4})
    edited = read(name, {path: on_windows(text) for path, text in TEMPLATE.items()}).edit(
        {BATCH: 4}
    )
    assert (edited.raw.decode(), edited.data) == (on_windows(clean.text), clean.data)


@pytest.mark.parametrize("defaults", ["{size: 1}", "[{size: 1}]", "[{a: b, c: d}]", "[1]", "none"])
def test_the_defaults_of_other_tools_are_plain_values(read, defaults):
    document = read("a.yaml", {"a.yaml": f"defaults: {defaults}\n"})
    assert "defaults" in document.data
    assert not isinstance(document.parsed, Composed)


def check_random_edit(folder, seed):
    """Returns whether an edit was made."""
    document = read_document(write_tree(folder, RandomTree(seed).files) / "config.yaml")
    try:
        before = by_hydra(folder, "config", version_base="1.1")
    except (HydraException, AssertionError):  # the second for `${a}` where a is null
        return False
    if trips_hydra(document.parsed.composition):
        return False
    keys = [key for key, _ in leaves(before)]
    changes = dict.fromkeys([*random.Random(seed).sample(keys, min(len(keys), 2)), ("new",)], 99)
    try:
        save_copy(document, changes)
    except GpufitError:
        return False
    assert by_hydra(folder, "copy", version_base="1.1") == with_changes(before, changes)
    return True


def test_random_edits_change_nothing_else_in_hydra(tmp_path):
    assert sum(check_random_edit(tmp_path / str(seed), seed) for seed in range(12)) > 3


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(12, 500))
def test_many_random_edits_change_nothing_else_in_hydra(tmp_path, seed):
    check_random_edit(tmp_path, seed)

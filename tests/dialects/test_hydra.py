"""A Hydra config is planned for as Hydra composes it, and only its own file is changed."""

import pytest

import gpufit
from gpufit.config.hints import Hints
from gpufit.core.doubts import Notes
from gpufit.core.errors import GpufitError
from gpufit.dialects.load import load_setup
from gpufit.measure.trial_config import write_trial_config
from gpufit.planning.levers import batch
from tests.configs import edits
from tests.hydra_trees import TEMPLATE, by_hydra, write_tree


@pytest.fixture
def load(folder):
    def load(name, **files):
        tree = TEMPLATE | {f"{path}.yaml": text for path, text in files.items()}
        return load_setup(write_tree(folder / "conf", tree) / name, Hints(), Hints())

    return load


def doubts(setup):
    notes = Notes()
    setup.dialect.doubts(setup, notes)
    return [doubt.message for doubt in notes.doubts]


def test_a_whole_tree_has_no_warning_and_its_trainer_gains_accumulation(load):
    setup = load("train.yaml")
    assert (setup.dialect.name, setup.settings.warnings, doubts(setup)) == ("hydra", [], [])
    assert edits(batch.resize(setup, 4)) == {
        "data.batch_size": 4,
        "trainer.accumulate_grad_batches": 12,
    }


def test_a_sweep_in_hydras_own_block_is_no_setting(load):
    text = "defaults: [{data: poems}]\nhydra: {sweeper: {params: {batch_size: 'choice(1,2)'}}}"
    setup = load("a.yaml", a=text)
    assert (setup.settings.micro_batch, doubts(setup)) == (48, [])


def test_the_files_own_batch_comes_before_an_inherited_one(load):
    setup = load("a.yaml", a="defaults: [{data: poems}]\nloader: {batch_size: 3}")
    assert setup.settings.micro_batch == 3
    assert "also has data.batch_size" in setup.settings.warnings[0]


@pytest.mark.parametrize(
    ("defaults", "is_doubted"),
    [("{data: x}, _self_", False), ("_self_, {data: x}", True), ("_self_, {model: x}", False)],
)
def test_an_absent_config_is_named_and_doubted_if_it_could_win(load, defaults, is_doubted):
    setup = load("a.yaml", a=f"defaults: [{defaults}]\ndata: {{batch_size: 8}}")
    assert "/x." in setup.settings.warnings[-1]
    assert any("may override data.batch_size" in doubt for doubt in doubts(setup)) == is_doubted


def test_other_dialects_name_absent_configs_too(load):
    text = "defaults: [base]\nmodel: {train_ds: {batch_size: 8}}\ntrainer: {devices: 1}"
    setup = load("a.yaml", a=text)
    assert setup.dialect.name == "nemo"
    assert "not found" in setup.settings.warnings[-1]


def test_a_broken_tree_leaves_the_files_own_values_and_a_doubt(load):
    setup = load("a.yaml", a="defaults: [b]\nbatch_size: 8", b="x: [")
    assert setup.settings.micro_batch == 8
    assert "b.yaml" in doubts(setup)[0]
    with pytest.raises(GpufitError, match=r"b\.yaml.*not valid YAML"):
        _ = load("a.yaml", a="defaults: [b]", b="x: [").settings


def test_a_wrong_value_is_blamed_on_its_group_file(load):
    with pytest.raises(GpufitError, match=r"poems\.yaml:1: data\.batch_size"):
        _ = load("train.yaml", **{"data/poems": "batch_size: many"}).settings


def test_a_trial_redirects_inherited_outputs(load, folder):
    scratch = folder / "scratch"
    scratch.mkdir()
    copy = write_trial_config(batch.at_size(load("train.yaml"), 3), scratch)
    search_path = f"hydra.searchpath=['file://{folder / 'conf'}']"
    composed = by_hydra(scratch, copy.name, [search_path])
    assert composed["data"]["batch_size"] == 3
    assert composed["logger"]["wandb"]["save_dir"].startswith(str(scratch))


def test_a_trial_starts_although_an_output_is_out_of_reach(load, folder):
    primary = "defaults: [{data: poems}, {experiment: null}, _self_]\noutput_dir: out"
    setup = batch.at_size(load("experiment/big.yaml", train=primary), 3)
    assert "batch_size: 3" in write_trial_config(setup, folder).read_text()


@pytest.mark.parametrize(
    ("name", "overrides", "option"),
    [
        ("train.yaml", [], "--config-name"),
        ("experiment/big.yaml", ["experiment=big"], "experiment="),
    ],
)
def test_optimize_apply_and_restore_touch_one_file(folder, name, overrides, option):
    conf = write_tree(folder / "conf", TEMPLATE)

    def changed():
        return [path for path, text in TEMPLATE.items() if (conf / path).read_text() != text]

    before = by_hydra(conf, "train", overrides)["data"]["batch_size"]
    result = gpufit.optimize(conf / name, gpu="4050", strategy="rules", batch_factor=0.5)
    assert (result.output.parent, changed()) == ((conf / name).parent, [])
    assert any(option in warning for warning in result.warnings)
    gpufit.apply()
    after = by_hydra(conf, "train", overrides)
    assert changed() == [name]
    assert after["data"]["batch_size"] == before // 2
    assert after["trainer"]["accumulate_grad_batches"] == 2
    gpufit.restore()
    assert changed() == []

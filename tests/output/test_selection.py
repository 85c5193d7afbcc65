"""Which copy apply takes: among those for several GPUs, and in a clone that has no record."""

import json
import shlex
from pathlib import Path

import pytest

import gpufit
from gpufit.core.errors import GpufitError
from gpufit.output.storage import LocalGpu, apply, restore, save_copy
from tests.fake_nvml.fixture import RTX_4050, build


def optimize_for(config, *targets, group="first"):
    for target in targets:
        copy = config.with_name(f"{config.stem}_{target}_optimized{config.suffix}")
        save_copy(config, config.read_bytes(), copy, target.encode(), target=target, group=group)


def clone(*names, text=None):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text(text or name.name)


def on(target, file=None, **options):
    return apply(file and Path(file), local_gpu=lambda: LocalGpu(target), **options)


def offered(target, file=None, match=None, **options):
    with pytest.raises(GpufitError, match=match) as caught:
        on(target, file, **options)
    assert caught.value.exit_code == 2
    return [" ".join(words[2:]) for words in caught.value.choices]


@pytest.mark.parametrize("start", [".", ".."])
@pytest.mark.parametrize("named", [False, True])
def test_the_copy_for_the_local_gpu_is_taken(config, monkeypatch, start, named):
    monkeypatch.chdir(start)
    optimize_for(config, "t4", "l4", "a40")
    on("t4", config if named else None)
    assert config.read_bytes() == b"t4"


@pytest.mark.parametrize("targets", [["t4"], ["t4", "l4"]])
def test_another_gpu_gets_the_choices_even_by_force(config, snapshot, targets):
    optimize_for(config, *targets)
    before = snapshot()
    choices = offered("a40", match="GPU, a40", force=True)
    assert choices == [f"config_{target}_optimized.json" for target in targets]
    assert snapshot() == before
    assert on("a40", choices[0]).changed


@pytest.mark.parametrize(("free", "taken"), [(5800, "x"), (4400, "x_busy"), (100, "x_busy")])
def test_of_one_kind_of_gpu_the_largest_copy_with_room_is_taken(config, free, taken):
    for target, kind, needs in [("x", "6 GB", 4800), ("x_busy", "6 GB", 4300), ("y", "4 GB", 50)]:
        copy, known = Path(f"{target}.json"), {"gpu_kind": kind, "needs_mib": needs}
        save_copy(config, b"original", copy, target.encode(), target=target, group="g", **known)
    applied = apply(local_gpu=lambda: LocalGpu("x_laptop", "6 GB", free))
    assert config.read_text() == taken
    assert [f"has {free} MiB free" in warning for warning in applied.warnings] == [True] * (
        free == 100
    )


def test_a_clone_offers_each_copy_for_this_model(config):
    clone("config_t4_optimized.json", "config_t4_busy_optimized.json", "config_l4_optimized.json")
    assert offered("t4") == [f"config_t4{name}_optimized.json --force" for name in ("_busy", "")]


def test_only_the_last_commands_copies_that_still_exist_are_offered(config):
    optimize_for(config, "t4", "l4")
    optimize_for(config, "l4", "a40", "h100", group="second")
    Path("config_h100_optimized.json").unlink()
    assert offered("t4") == ["config_l4_optimized.json", "config_a40_optimized.json"]


def test_a_later_single_copy_is_applied_on_any_gpu(config):
    optimize_for(config, "t4", "l4")
    optimize_for(config, "t4", group=None)
    copies = json.loads(Path(".gpufit/record.json").read_bytes())["copies"]
    assert [entry.get("group", "absent") for entry in copies] == ["first", "absent"]
    on("l4")
    assert config.read_bytes() == b"t4"


@pytest.mark.parametrize("file", [None, "config.json", "config_rtx_4090_optimized.json"])
def test_a_clone_needs_force_and_can_be_restored(config, snapshot, file):
    copy = "config_rtx_4090_optimized.json"
    clone(copy, "config_t4_optimized.json")
    for _ in range(2):  # a forced apply proves nothing for the next one
        before = snapshot()
        assert offered("rtx_4090", file, "nothing shows") == [f"{copy} --force"]
        assert snapshot() == before
        assert on("t4", copy, force=True).backup.read_bytes() == b"original"
        assert not on("rtx_4090", file).changed
        restore(file and Path(file))
        assert config.read_bytes() == b"original"


def test_a_clone_lists_the_choices_for_another_gpu_or_for_several_configs(config):
    copies = ["config_l4_optimized.json", "config_t4_optimized.json", "other_t4_optimized.json"]
    clone("other.json", *copies)
    forced = [f"{copy} --force" for copy in copies]
    assert offered("a40", match="no copy") == forced
    assert offered("a40", "config.json") == forced[:2]
    assert offered("t4", match="several copies", force=True) == forced[1:]


@pytest.mark.parametrize(
    ("copy", "original"),
    [
        ("train_rtx_4090_optimized.yaml", "train.yaml"),
        ("train_rtx_t4_optimized.yaml", "train_rtx.yaml"),
        ("train_rtx_5500mb_optimized.yaml", "train_rtx.yaml"),
        ("train_new_card_optimized.yaml", "train.yaml"),
    ],
)
def test_a_name_is_split_between_stem_and_target(config, copy, original):
    clone("train.yaml", "train_rtx.yaml", copy)
    assert gpufit.apply(copy, force=True).config.name == original


@pytest.mark.parametrize("place", ["", "deepspeed/"])
@pytest.mark.parametrize("name", ["ds_t4_optimized.json", "ds_train_t4_optimized.json"])
def test_a_companion_is_no_config_to_apply(config, place, name):
    clone("train.yaml", f"{place}ds.json", place + name)
    clone("train_t4_optimized.yaml", text=f"deepspeed: {place}{name}")
    clone("train_l4_optimized.yaml", text="# see also train_t4_optimized.yaml")
    assert offered("t4") == ["train_t4_optimized.yaml --force"]
    for file in (f"{place}ds.json", place + name):
        assert offered("t4", file, "no record of optimizing", force=True) == []


@pytest.mark.parametrize(
    "name", ["config_optimized.json", "config_t4_optimized.yaml", "config_My GPU_optimized.json"]
)
def test_other_names_stay_refused(config, name):
    clone(name)
    for file in (None, name, config):
        assert offered("t4", file, force=True) == []


def test_the_command_asks_nvml_and_prints_choices_that_can_be_pasted(cli, write, tmp_path_factory):
    config = write("original", "-my run.yaml")
    optimize_for(config, "rtx_4050_laptop", "t4")
    env = {**build(tmp_path_factory.mktemp("nvml")), "CUDA_VISIBLE_DEVICES": None}
    choices = [
        ["gpufit", "apply", f"./-my run_{target}_optimized.yaml"]
        for target in ("rtx_4050_laptop", "t4")
    ]
    error, _, *lines = cli("apply", env=env, status=2).stderr.splitlines()
    assert "no NVIDIA GPU" in error
    assert list(map(shlex.split, lines)) == choices

    env["FAKE_NVML"] = RTX_4050
    broken = {**env, "FAKE_NVML_FAIL": "init=DriverNotLoaded"}
    assert cli("apply", "--json", env=broken, status=2)["error"]["choices"] == choices
    assert "choices" not in cli("restore", "--json", status=2)["error"]
    cli("apply", env=env)
    assert config.read_bytes() == b"rtx_4050_laptop"

"""Today's gpufit applies, restores and plans with the files that earlier releases wrote."""

import json
import shutil
from pathlib import Path

import pytest

import gpufit
from tests.fake_nvml.fixture import RTX_4050, build
from tests.released.scenarios import LINKED, TRAIN, WINDOWS

HERE = Path(__file__).parent
CONFIG, COPY = Path("train.yaml"), Path("train_6500mb_optimized.yaml")
RULES = {"strategy": "rules", "target_vram": 6500}


@pytest.fixture(params=["a377755", "872c9f5"])
def commit(request):
    return request.param


@pytest.fixture
def enter(commit, tmp_path, monkeypatch):
    """Makes a copy of one scenario's project the current folder."""

    def copy(scenario):
        monkeypatch.chdir(shutil.copytree(HERE / commit / scenario, tmp_path / "project"))

    return copy


def leftovers():
    return [path for name in ("*.tmp", "journal.json", "*.backup*") for path in Path().rglob(name)]


@pytest.mark.parametrize("argument", [None, CONFIG, COPY])
@pytest.mark.parametrize(("scenario", "original"), [("optimized", TRAIN), ("linked", LINKED)])
def test_a_copy_is_applied_without_force_and_restored(enter, scenario, original, argument):
    enter(scenario)
    assert gpufit.apply(argument).warnings == ()
    assert CONFIG.read_bytes() == COPY.read_bytes() != original
    assert gpufit.restore(argument).changed
    assert (CONFIG.read_bytes(), leftovers()) == (original, [])


@pytest.mark.parametrize("name", [CONFIG.name, COPY.name, "ds_6500mb_optimized.json"])
def test_the_hashes_still_show_an_edit(enter, name):
    enter("linked")
    Path(name).write_bytes(Path(name).read_bytes() + b"\n")
    with pytest.raises(gpufit.GpufitError, match=f"^{name}: .*(changed|edited)"):
        gpufit.apply()


@pytest.mark.parametrize(("scenario", "original"), [("applied", TRAIN), ("applied_utf16", WINDOWS)])
def test_an_apply_is_restored(enter, scenario, original):
    enter(scenario)
    assert not gpufit.apply().changed
    assert gpufit.restore().warnings == ()
    assert (CONFIG.read_bytes(), leftovers()) == (original, [])


def test_two_applies_are_restored_one_by_one(enter):
    enter("applied_twice")
    for content in (COPY.read_bytes(), TRAIN):
        assert gpufit.restore().changed
        assert CONFIG.read_bytes() == content
    assert leftovers() == []


def test_an_apply_with_no_backup_is_known_as_one(enter):
    enter("applied_no_backup")
    with pytest.raises(gpufit.GpufitError, match="--no-backup"):
        gpufit.restore()


@pytest.mark.parametrize("start", [".", "configs", "out"])
def test_a_copy_in_another_folder_is_applied_from_each(enter, monkeypatch, start):
    enter("elsewhere")
    config, copy = Path("configs/train.yaml").resolve(), Path("out/small.yaml").resolve()
    monkeypatch.chdir(start)
    gpufit.apply()
    assert config.read_bytes() == copy.read_bytes()


@pytest.mark.parametrize("argument", [None, "configs/train.yaml", "out/small.yaml"])
def test_an_apply_from_another_folder_is_restored(enter, argument):
    enter("elsewhere_applied")
    assert gpufit.restore(argument).config.read_bytes() == TRAIN
    assert leftovers() == []


@pytest.mark.parametrize("scenario", ["optimized", "linked"])
def test_a_new_plan_overwrites_the_old_copies_without_force(enter, scenario):
    enter(scenario)
    old = COPY.read_bytes()
    gpufit.optimize(CONFIG, **RULES, batch_factor=0.25)
    assert gpufit.apply().config.read_bytes() == COPY.read_bytes() != old


def test_an_applied_config_is_not_halved_again(enter):
    enter("applied")
    assert gpufit.optimize(CONFIG, **RULES, dry_run=True).changes == []


def test_a_new_apply_goes_on_top_of_an_old_one(enter):
    enter("applied")
    gpufit.optimize(CONFIG, strategy="rules", target_vram=5000)
    assert gpufit.apply().backup.name == "train.yaml.backup.2"
    gpufit.restore()
    gpufit.restore()
    assert (CONFIG.read_bytes(), leftovers()) == (TRAIN, [])


@pytest.mark.parametrize(
    ("commit", "scenario", "warning"),
    [
        ("872c9f5", "apply_killed_early", "apply was cut short: train.yaml is as it was"),
        ("872c9f5", "apply_killed_late", "apply was cut short: train.yaml has the copy's content"),
        ("872c9f5", "restore_killed_early", "restore was cut short: train.yaml is as it was"),
        ("872c9f5", "restore_killed_late", "restore was cut short: train.yaml is restored"),
        ("a377755", "apply_killed_early", "was cut short"),  # this release kept no journal
        ("a377755", "restore_killed_early", "was cut short"),
    ],
)
def test_a_restore_after_a_kill_ends_at_the_original(enter, scenario, warning):
    enter(scenario)
    assert warning in gpufit.restore().warnings[0]
    assert (CONFIG.read_bytes(), leftovers()) == (TRAIN, [])


@pytest.mark.parametrize("commit", ["a377755"])
def test_a_backup_that_no_record_or_journal_knows_is_kept(enter):
    enter("restore_killed_late")
    with pytest.raises(gpufit.GpufitError, match="left to undo"):
        gpufit.restore()
    assert [path.read_bytes() for path in (CONFIG, *leftovers())] == [TRAIN, TRAIN]


def test_an_apply_that_was_killed_is_run_again_with_one_backup(enter):
    enter("apply_killed_early")
    applied = gpufit.apply()
    assert "cut short" in applied.warnings[0]
    assert (CONFIG.read_bytes(), leftovers()) == (COPY.read_bytes(), [Path("train.yaml.backup")])
    assert gpufit.restore().config.read_bytes() == TRAIN


@pytest.mark.parametrize("commit", ["872c9f5"])
def test_of_several_copies_the_one_for_this_gpu_is_applied(cli, enter, tmp_path_factory):
    enter("several_gpus")
    assert len(cli("apply", "--json", status=2)["error"]["choices"]) == 2
    nvml = build(tmp_path_factory.mktemp("nvml"))
    cli("apply", env={**nvml, "FAKE_NVML": RTX_4050, "CUDA_VISIBLE_DEVICES": None})
    assert CONFIG.read_bytes() == Path("train_rtx_4050_laptop_optimized.yaml").read_bytes()


def test_profile_files_and_project_settings_give_the_same_plans(enter):
    enter("plans")
    for old in json.loads(Path("plans.json").read_bytes()):
        plan = gpufit.optimize(old["config"], gpu=old["gpu"], strategy="rules", dry_run=True)
        changes = {change.key: change.new for change in plan.changes}
        assert (plan.budget_mib, changes) == (old["budget_mib"], old["changes"])
    assert gpufit.inspect("team/run.yaml").settings["seq_len"].value == 300

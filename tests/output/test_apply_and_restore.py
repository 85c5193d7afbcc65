import os
import sys
from pathlib import Path

import pytest

from gpufit.core.errors import GpufitError
from gpufit.output.storage import Applied, Restored, apply, restore


@pytest.mark.parametrize("argument", [None, Path("copy.json"), Path("config.json")])
def test_restore_undoes_apply(config, optimize, argument):
    copy, backup = optimize(), config.with_name("config.json.backup")
    assert apply(argument) == Applied(config, copy, backup, changed=True)
    assert (config.read_bytes(), backup.read_bytes()) == (b"smaller", b"original")
    assert restore(argument) == Restored(config, backup=None, changed=True)
    assert config.read_bytes() == b"original"
    assert {path.name for path in Path().iterdir()} == {".gpufit", "config.json", "copy.json"}


def test_applying_twice_is_harmless(optimize, snapshot):
    optimize()
    apply()
    before = snapshot()
    assert not apply().changed
    assert snapshot() == before


def test_several_applies_are_undone_one_by_one_and_no_backup_is_overwritten(config, optimize):
    Path("config.json.backup").write_bytes(b"mine")
    for number, content in enumerate([b"first", b"second"], 2):
        optimize(content)
        assert apply().backup.name == f"config.json.backup.{number}"
    for content in (b"first", b"original"):
        restore()
        assert config.read_bytes() == content
    with pytest.raises(GpufitError, match="left to undo"):
        restore()
    assert Path("config.json.backup").read_bytes() == b"mine"


def test_with_no_argument_both_follow_the_current_folder_to_others(config, optimize, monkeypatch):
    other = config.parent.parent / "other" / "train.yaml"
    other.parent.mkdir()
    other.write_bytes(b"other")
    optimize()
    apply()
    optimize(original=other, output="../out/train.yaml")
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(other.parent)
        optimize(b"made from another folder", output=config.with_name("later.json"))
    assert apply().config == other
    assert [restore().config, restore().config] == [other, config]
    assert (other.read_bytes(), config.read_bytes()) == (b"other", b"original")


def test_an_apply_undone_from_another_folder_is_not_undone_again(config, optimize, monkeypatch):
    monkeypatch.chdir("..")
    optimize()
    apply()
    monkeypatch.chdir(config.parent)
    restore()
    monkeypatch.chdir("..")
    with pytest.raises(GpufitError, match="left to undo"):
        restore()


@pytest.mark.parametrize("argument", [None, Path("config.json"), Path("no/such.json"), Path()])
@pytest.mark.parametrize("command", [apply, restore])
def test_with_nothing_on_record_nothing_is_written(config, snapshot, command, argument):
    before = snapshot()
    with pytest.raises(GpufitError) as caught:
        command(argument)
    assert caught.value.hint
    assert snapshot() == before


@pytest.mark.parametrize(
    ("name", "complaint"), [("config.json", "changed"), ("copy.json", "edited")]
)
def test_apply_needs_force_once_either_file_is_edited(config, optimize, snapshot, name, complaint):
    copy = optimize()
    Path(name).write_bytes(b"edited")
    before = snapshot()
    with pytest.raises(GpufitError, match=f"{name}.*{complaint}"):
        apply()
    assert snapshot() == before
    assert apply(force=True).backup.read_bytes() == before[config]
    assert config.read_bytes() == before[copy]


def test_a_second_copy_of_the_same_original_asks_for_a_restore(optimize):
    first = optimize(b"for a t4", output="t4.json", target="t4")
    optimize()
    apply()
    with pytest.raises(GpufitError) as caught:
        apply(first)
    assert "gpufit restore" in caught.value.hint
    restore()
    assert apply(first).changed


def test_a_copy_that_was_made_again_from_the_applied_config_still_applies(config, optimize):
    optimize()
    apply()
    optimize()
    restore()
    assert apply().changed
    assert config.read_bytes() == b"smaller"


def test_a_companion_that_is_named_leads_to_its_copy(optimize):
    optimize(companions={Path("zero.json"): b"zero"})
    with pytest.raises(GpufitError, match="goes with") as caught:
        apply(Path("zero.json"), force=True)
    assert caught.value.choices == [["gpufit", "apply", "copy.json"]]


@pytest.mark.parametrize("name", ["config.json.backup", "confg.json"])
def test_restore_of_another_file_offers_the_applied_configs(optimize, snapshot, name):
    optimize()
    apply()
    before = snapshot()
    with pytest.raises(GpufitError, match="left to undo") as caught:
        restore(Path(name), force=True)
    assert caught.value.choices == [["gpufit", "restore", "config.json"]]
    assert snapshot() == before


@pytest.mark.parametrize("name", ["config.json", "copy.json"])
def test_apply_names_a_file_that_is_gone(optimize, name):
    optimize()
    Path(name).unlink()
    with pytest.raises(GpufitError, match=f"{name}.*no longer exists"):
        apply(force=True)


@pytest.mark.parametrize("edit", [b"edited", None])
def test_restore_needs_force_after_an_edit_and_keeps_the_edit(config, optimize, edit):
    optimize()
    apply()
    if edit:
        config.write_bytes(edit)
    else:
        config.unlink()
    with pytest.raises(GpufitError, match="since it was applied"):
        restore()
    kept = restore(force=True).backup
    assert (config.read_bytes(), kept and kept.read_bytes()) == (b"original", edit)


def test_restore_after_an_undo_by_hand_changes_nothing(config, optimize):
    optimize()
    apply(backup=False)
    config.write_bytes(b"original")
    assert not restore().changed


def test_an_apply_undone_by_hand_gives_way_to_the_next(config, optimize):
    optimize()
    backup = apply().backup
    config.write_bytes(b"original")
    again = apply()
    assert "undone by hand" in again.warnings[0]
    assert again.backup == backup
    assert restore().changed
    assert not list(Path().glob("*.backup*"))


@pytest.mark.parametrize("fate", ["--no-backup", "missing", "altered"])
def test_restore_says_what_became_of_the_backup(config, optimize, fate):
    optimize()
    backup = apply(backup=fate != "--no-backup").backup
    if fate == "missing":
        backup.unlink()
    if fate == "altered":
        backup.write_bytes(b"something else")
    with pytest.raises(GpufitError, match=fate):
        restore(force=True)
    assert config.read_bytes() == b"smaller"


def test_force_goes_past_a_lost_backup_to_an_earlier_one(config, optimize):
    optimize(b"first")
    apply()
    optimize(b"second")
    apply(backup=False)
    with pytest.raises(GpufitError, match="--no-backup") as caught:
        restore()
    assert "--force" in caught.value.hint
    assert restore(force=True).backup.read_bytes() == b"second"
    assert config.read_bytes() == b"original"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and owners")
def test_the_link_the_mode_and_the_owner_are_kept(config, optimize):
    real = config.rename(config.parent.parent / "real.json")
    config.symlink_to(real)
    real.chmod(0o640)
    if os.getuid() == 0:
        os.chown(real, 1234, 1234)
    owner = real.stat().st_uid
    optimize()
    assert apply().backup.stat().st_mode & 0o777 == 0o640
    assert real.read_bytes() == b"smaller"
    restore()
    assert config.is_symlink()
    assert real.read_bytes() == b"original"
    assert (real.stat().st_mode & 0o777, real.stat().st_uid) == (0o640, owner)

"""A kill or a full disk at every step of apply and restore, each in a real child process."""

import itertools
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import pytest

from gpufit.output.storage import apply, restore, save_copy
from gpufit.output.storage.record import load
from tests.output.children import failing, posix_only, said

pytestmark = posix_only

COMMANDS = {
    "apply": apply,
    "apply from above": apply,
    "apply in a clone": partial(apply, Path("config_t4_optimized.json"), force=True),
    "apply --no-backup": partial(apply, backup=False),
    "restore": restore,
    "restore from above": restore,
    "restore --force": partial(restore, force=True),
}
FATES = ["kill", "full once", "stays full"]
# The other pairs run with `-m exhaustive`.
USUAL = {
    "apply": FATES,
    "apply --no-backup": ["kill"],
    "restore --force": ["kill", "stays full"],
}
CASES = [
    pytest.param(case, fate, marks=[] if fate in USUAL.get(case, []) else pytest.mark.exhaustive)
    for case in COMMANDS
    for fate in FATES
]


@pytest.fixture
def tmp_path():
    """In memory where possible: on a disk, these tests spend most of their time deleting."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=memory) as folder:
        yield Path(folder).resolve()


@pytest.fixture
def each_step(config, tmp_path, monkeypatch, record_property):
    """Yields after each run of a command, which starts from the same files and fails later."""
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def runs(command, fate):
        files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        for number in itertools.count():
            outcome, step = failing(command, fate, number)
            if step is None:
                assert number > 5
                record_property("steps", number)
                return
            yield outcome
            for path in [*tmp_path.rglob(".gpufit")]:
                shutil.rmtree(path)
            for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
                path.unlink()
            for path, content in files.items():
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)

    return runs


def backups(config):
    return sorted(path.read_bytes() for path in config.parent.glob("*.backup*"))


def leftovers(config):
    return [path for name in ("*.tmp", "journal.json") for path in config.parents[1].rglob(name)]


@pytest.mark.parametrize(("case", "fate"), CASES)
def test_nothing_is_lost_and_the_next_command_says_what_happened(
    config, optimize, monkeypatch, snapshot, each_step, case, fate
):
    command, name = COMMANDS[case], case.split()[0]
    if "above" in case:
        monkeypatch.chdir("..")
    optimize(output=config.with_name("config_t4_optimized.json"))
    if "clone" in case:
        shutil.rmtree(".gpufit")
    if name == "restore":
        apply()
    edits = [b"edited"] if case == "restore --force" else []
    if edits:
        config.write_bytes(b"edited")
    old, new = config.read_bytes(), b"smaller" if name == "apply" else b"original"
    before = snapshot()

    for turn, outcome in enumerate(each_step(command, fate)):
        now, untidy = config.read_bytes(), leftovers(config)
        assert now in (old, new)
        assert set(backups(config)) <= {b"original", *edits}
        assert {b"original", *edits} <= {now, *backups(config)} or "--no-backup" in case
        if outcome and "error" in outcome:
            assert "No space left" in outcome["error"]
            assert snapshot() == before or "taken back" in outcome["hint"]
        elif outcome:
            assert now == new

        # Next comes the same command or, every other time, a restore.
        text = said(restore if name == "apply" and turn % 2 else command)
        assert ("cut short" in text) == bool(untidy)
        if any(path.name == "journal.json" for path in untidy):
            done = "has the copy's content" if name == "apply" else "is restored"
            assert f"{name} was cut short" in text
            assert f"config.json {done if now == new else 'is as it was'}" in text
        assert not leftovers(config)

        if "--no-backup" in case:
            assert len(load(config.parent).applies) == (config.read_bytes() == new)
            continue
        if config.read_bytes() != b"original":
            restore(config if "restore needs" in str(outcome) else None)
        assert (config.read_bytes(), backups(config)) == (b"original", edits)
        assert not load(config.parent).applies


def test_a_restore_run_again_undoes_no_second_apply(config, optimize, each_step):
    for content in (b"first", b"second"):
        optimize(content)
        apply()
    for _ in each_step(restore, "kill"):
        restore()
        assert (config.read_bytes(), backups(config)) == (b"first", [b"original"])


def test_an_edit_after_a_killed_apply_is_kept(config, optimize, each_step):
    optimize()
    for _ in each_step(apply, "kill"):
        applied, noted = config.read_bytes() == b"smaller", Path(".gpufit/journal.json").exists()
        config.write_bytes(b"edited")
        assert ("has been changed since" in said(apply)) == noted
        assert config.read_bytes() == b"edited"
        assert backups(config) == [b"original"] or not applied


@pytest.mark.exhaustive
@pytest.mark.parametrize("fate", FATES)
def test_tidying_up_may_be_cut_short_too(config, optimize, each_step, fate):
    optimize()
    for number in itertools.count():
        failing(apply, "kill", number)
        if backups(config):
            break
    for outcome in each_step(apply, fate):
        apply()
        restore()
        assert (config.read_bytes(), leftovers(config)) == (b"original", [])
        assert bool(backups(config)) == ("could not be removed" in str(outcome))


def test_a_killed_optimize_leaves_a_whole_copy_that_is_still_gpufits(config, optimize, each_step):
    copy = optimize(b"earlier")
    for _ in each_step(optimize, "kill"):
        assert copy.read_bytes() in (b"earlier", b"smaller")
        untidy = leftovers(config)
        warnings = save_copy(config, b"original", copy, b"later", target="t4")
        assert ("cut short" in " ".join(warnings)) == bool(untidy)
        assert not leftovers(config)

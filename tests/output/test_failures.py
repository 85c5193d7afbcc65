"""Writes that the system really refuses, and rivals, each in a real child process."""

import ctypes
import errno
import os
import tempfile
from functools import partial
from pathlib import Path

import pytest

from gpufit.core.errors import GpufitError
from gpufit.output.storage import apply, restore, save_copy
from gpufit.output.storage.record import load
from gpufit.output.storage.session import Session
from tests.output.children import posix_only, run, start

pytestmark = posix_only

OWNER, COLLEAGUE, TEAM = 1001, 1002, 500


def obeying_modes(action, *arguments, **options):
    # Root ignores modes unless it gives up its capabilities; 0x20080522 is their ABI version.
    if os.getuid() == 0:
        header, none = (ctypes.c_uint32 * 2)(0x20080522), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0
    return action(*arguments, **options)


def as_user(user, action):
    """Each user has a group of the same number, and is in the TEAM."""
    os.setgroups([TEAM])
    os.setgid(user)
    os.setuid(user)
    os.umask(0o002)
    return action()


def on_a_small_disk(action, *arguments):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
    return action(*arguments)


def eight_at_once(*actions):
    """The outcomes of eight children, which take the actions in turn and start together."""
    gate, opener = os.pipe()

    def wait_then(action):
        os.read(gate, 1)
        return action()

    children = [start(partial(wait_then, actions[n % len(actions)])) for n in range(8)]
    os.write(opener, b"." * 8)
    outcomes = [finish() for finish in children]
    os.close(gate)
    os.close(opener)
    return outcomes


def test_a_file_too_large_for_the_disk_leaves_nothing_behind(optimize, snapshot):
    before = snapshot()
    assert "cannot write" in run(partial(on_a_small_disk, optimize, b"x" * 9000))["error"]
    assert snapshot() == before

    optimize(b"x" * 9000)
    before = snapshot()
    assert "config.json: cannot write" in run(partial(on_a_small_disk, apply))["error"]
    assert snapshot() == before


def test_a_read_only_folder_gives_one_error_and_output_gets_round_it(config, optimize, snapshot):
    copy = Path("../out/copy.json")
    config.parent.chmod(0o555)
    try:
        before = snapshot()
        assert "cannot write: Permission denied" in run(partial(obeying_modes, optimize))["error"]
        assert snapshot() == before

        assert "result" in run(partial(obeying_modes, optimize, output=copy))
        assert copy.read_bytes() == b"smaller"
        assert "optimize" in run(partial(obeying_modes, apply, copy))["hint"]
        assert list(config.parent.iterdir()) == [config]
    finally:
        config.parent.chmod(0o755)


@pytest.fixture
def team_config(monkeypatch):
    """A config that only its owner and the team can read, outside pytest's private folder."""
    if os.getuid() != 0:
        pytest.skip("only root can act as several users")
    with tempfile.TemporaryDirectory() as folder, monkeypatch.context() as patch:
        patch.chdir(folder)
        config = Path("config.json")
        config.write_bytes(b"original")
        for path, mode in ((Path(), 0o770), (config, 0o660)):
            os.chown(path, OWNER, TEAM)
            path.chmod(mode)
        yield config


@pytest.mark.parametrize("users", [(0, 0, OWNER), (0, OWNER, 0), (COLLEAGUE,) * 3])
def test_files_stay_with_the_team_whoever_runs_gpufit(team_config, users):
    optimize = partial(save_copy, team_config, b"original", Path("copy.json"), b"new", target="t4")
    for user, action in zip(users, (optimize, apply, restore), strict=True):
        assert "result" in run(partial(as_user, user, action))
        assert {path.stat().st_gid for path in Path().iterdir()} == {TEAM}
    assert team_config.read_bytes() == b"original"


def test_a_config_that_is_mounted_by_itself_is_explained(config, optimize, snapshot, monkeypatch):
    def replace(source, destination, real=Path.replace):
        if destination == config:  # as Linux answers for a mount point
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        return real(source, destination)

    optimize()
    before = snapshot()
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(GpufitError, match=r"config\.json: cannot write") as caught:
        apply()
    assert "Mount its folder" in caught.value.hint
    assert snapshot() == before


@pytest.mark.parametrize("error", [NotImplementedError(), OSError(errno.ENOLCK, "No locks")])
def test_a_file_system_with_no_locks_is_named_as_the_cause(optimize, snapshot, monkeypatch, error):
    def refuse(*_):
        raise error

    before = snapshot()
    monkeypatch.setattr("filelock.FileLock.__enter__", refuse)
    with pytest.raises(GpufitError, match=r"lock: cannot lock: .*[Nn]o locks"):
        optimize()
    assert snapshot() == before


def test_eight_at_once_lose_no_entry_make_one_backup_and_restore_once(config, optimize):
    eight_at_once(lambda: [optimize(output=f"copy{os.getpid()}_{n}.json") for n in range(3)])
    assert len(load(config.parent).copies) == 24

    outcomes = eight_at_once(lambda: apply().changed)
    assert sorted(outcome["result"] for outcome in outcomes) == [False] * 7 + [True]
    assert [path.read_bytes() for path in Path().glob("*.backup*")] == [b"original"]

    outcomes = eight_at_once(lambda: restore().changed)
    assert sum("left to undo" in outcome.get("error", "") for outcome in outcomes) == 7
    assert config.read_bytes() == b"original"


def test_a_mix_of_eight_commands_keeps_the_way_back(config):
    def optimize():
        content = config.read_bytes()
        save_copy(config, content, Path("copy.json"), content + b"+", target="t4")

    def rounds(*commands):
        problems = []
        for command in commands * 4:
            try:
                problems += getattr(command(), "warnings", ())
            except GpufitError as error:
                problems.append(error.message)
        return problems

    orders = [(optimize, apply), (apply, restore), (optimize, apply, restore), (restore, optimize)]
    fair = ("has changed since copy.json", "left to undo", "no optimized copy", "no longer exists")
    for outcome in eight_at_once(*(partial(rounds, *order) for order in orders)):
        assert [text for text in outcome["result"] if not any(f in text for f in fair)] == []
    while load(config.parent).applies:
        assert restore().changed
    assert config.read_bytes() == b"original"
    assert {path.name for path in Path().iterdir()} == {".gpufit", "config.json", "copy.json"}


def test_the_lock_holds_in_a_folder_that_never_gets_a_record(config):
    def take_turns():
        for _ in range(50):
            with Session() as session:
                session.lock(config.parent, [])
                Path("inside").mkdir()  # fails if another is inside
                Path("inside").rmdir()

    assert eight_at_once(take_turns) == [{"result": None}] * 8

"""Kills, refused writes and rivals, each in a real child process."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from gpufit.storage import apply, restore

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and modes")

CHILD = """
import os, sys
from pathlib import Path
import filelock
from gpufit.errors import GpufitError
from gpufit.storage import apply, restore, save_copy

def optimize(output="copy.json", content=b"smaller"):
    save_copy(Path("config.json"), b"original", Path(output), content, target="5500mb")

{setup}
try:
    {action}
except GpufitError as error:
    print(error)
"""
# Root ignores modes unless it gives up its capabilities; 0x20080522 is their ABI version.
OBEY_MODES = """
import ctypes
if os.getuid() == 0:
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522), (ctypes.c_uint32 * 6)()) == 0
"""
SMALL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))"
AT_RENAME = """
renames = iter(range(1, 99))
def hook(event, arguments):
    if event == "os.rename" and next(renames) == {number}:
        {fate}
sys.addaudithook(hook)
"""


def start(action, setup=""):
    code = CHILD.format(setup=setup, action=action)
    root = Path(sys.modules["gpufit"].__file__).parent.parent
    code = f"import sys; sys.path.insert(0, {str(root)!r})\n{code}"
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)


def finish(child):
    output, _ = child.communicate()
    assert child.returncode == 0
    return output


def kills(action):
    """Run `action` again and again, killed one rename later each time, until it gets through."""
    for number in itertools.count(1):
        with start(action, AT_RENAME.format(number=number, fate="os._exit(9)")) as child:
            status = child.wait()
        assert status in (0, 9)
        yield
        if status == 0:
            assert number > 2
            return


def test_a_killed_optimize_leaves_a_whole_copy_that_is_still_gpufits(optimize):
    copy = optimize(b"earlier")
    for _ in kills("optimize()"):
        assert copy.read_bytes() in (b"earlier", b"smaller")
        optimize(b"earlier")


def test_a_killed_apply_leaves_the_original_recoverable(config, optimize):
    optimize()
    for _ in kills("apply()"):
        assert config.read_bytes() in (b"original", b"smaller")
        apply()
        restore()
        assert config.read_bytes() == b"original"


def test_a_killed_restore_can_be_run_again(config, optimize):
    optimize()
    apply()
    for _ in kills("restore()"):
        assert config.read_bytes() in (b"original", b"smaller")
        if Path("config.json.backup").exists():
            restore()
        assert config.read_bytes() == b"original"
        apply()


def test_a_refused_last_rename_takes_back_the_earlier_ones(optimize, snapshot):
    optimize()
    before = snapshot()
    in_use = AT_RENAME.format(number=3, fate="raise PermissionError(13, 'in use')")
    assert finish(start("apply()", in_use)) == "config.json: cannot write: in use\n"
    assert snapshot() == before


@posix_only
def test_a_full_disk_leaves_nothing_behind(optimize, snapshot):
    before = snapshot()
    assert "cannot write" in finish(start("optimize('new/copy.json', b'x' * 9000)", SMALL_DISK))
    assert snapshot() == before

    optimize(b"x" * 9000)
    before = snapshot()
    assert "config.json: cannot write" in finish(start("apply()", SMALL_DISK))
    assert snapshot() == before


@posix_only
def test_a_read_only_folder_gives_one_error_and_output_gets_round_it(config, snapshot):
    config.parent.chmod(0o555)
    try:
        before = snapshot()
        assert "cannot write: Permission denied" in finish(start("optimize()", OBEY_MODES))
        assert snapshot() == before

        assert finish(start("optimize('../out/copy.json')", OBEY_MODES)) == ""
        assert Path("../out/copy.json").read_bytes() == b"smaller"
        assert "cannot write" in finish(start("apply(Path('../out/copy.json'))", OBEY_MODES))
        assert list(config.parent.iterdir()) == [config]
    finally:
        config.parent.chmod(0o755)


def test_concurrent_runs_lose_no_entry_and_make_one_backup(config):
    action = "for n in range(8): optimize(f'copy{os.getpid()}_{n}.json')"
    assert [finish(child) for child in [start(action) for _ in range(3)]] == [""] * 3
    assert len(json.loads(Path(".gpufit/record.json").read_bytes())["copies"]) == 24

    outputs = [finish(child) for child in [start("print(apply().changed)") for _ in range(3)]]
    assert sorted(outputs) == ["False\n", "False\n", "True\n"]
    assert [path.read_bytes() for path in Path().glob("*.backup*")] == [b"original"]

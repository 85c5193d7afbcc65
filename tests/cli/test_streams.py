"""A stdout or stderr that cannot be written neither stops a command nor looks like a bug."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full and sh")

APPLY = "optimize train.yaml --gpu 4050 --apply"
LOST = "error: the output could not be written: "


def run(arguments, **env):
    """The exit code and stderr. Unless `arguments` redirect it, stdout has lost its reader."""
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        ["sh", "-c", f'"$0" -m gpufit {arguments}', sys.executable],
        stdout=writer,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | env,
    )
    os.close(writer)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("ending", "status", "is_reported"),
    [
        ("", 0, False),
        ("--json >&-", 0, False),
        ("<&- >&- 2>&-", 0, False),
        (">/dev/null 2>/dev/full", 0, False),
        (">/dev/full", 2, True),
        ("--json >/dev/full 2>&1", 2, False),
    ],
)
def test_the_files_are_finished_whatever_happens_to_the_output(write, ending, status, is_reported):
    config = write("batch_size: 64\n")
    code, stderr = run(f"{APPLY} {ending}")
    assert code == status
    assert stderr.startswith(LOST) if is_reported else stderr == ""
    assert config.read_text() == "batch_size: 32\n"
    assert Path("train.yaml.backup").read_text() == "batch_size: 64\n"


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_help_follows_the_same_rules(encoding):
    assert run("--help", PYTHONIOENCODING=encoding) == (0, "")
    code, stderr = run("--help >/dev/full", PYTHONIOENCODING=encoding)
    assert (code, stderr.splitlines()[0]) == (2, f"{LOST}No space left on device")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("estimate train.yaml --gpu 4050 --json >/dev/full", 3),
        ("inspect absent.yaml 2>&-", 2),
        ("inspect absent.yaml 2>/dev/full", 2),
    ],
)
def test_a_failure_keeps_its_own_exit_code(write, arguments, status):
    write("batch_size: 64\n")
    assert run(arguments)[0] == status

"""Run a script under real bash, with stand-ins that record what each program is given."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

needs_bash = pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="needs bash")

STAND_INS = "python python3 torchrun accelerate deepspeed trl yolo tune record".split()
_RECORDER = """#!/bin/sh
printf '%s\\0' "${0##*/}" "$@" '<end>' >> "$RECORD"
"""


def commands_of(text):
    """The words of each program that the script starts, in order."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for program in STAND_INS:
            (folder / program).write_text(_RECORDER)
            (folder / program).chmod(0o755)
        (folder / "srun").write_text('#!/bin/sh\nexec "$@"\n')
        (folder / "srun").chmod(0o755)
        (folder / "record.bin").touch()
        (folder / "run.sh").write_bytes(text.encode())
        environment = {"PATH": f"{folder}:{os.defpath}", "RECORD": str(folder / "record.bin")}
        subprocess.run(
            [shutil.which("bash"), "run.sh"],
            cwd=folder,
            env=environment,
            check=True,
            capture_output=True,
        )
        recorded = (folder / "record.bin").read_text().split("<end>\0")[:-1]
        return [command.split("\0")[:-1] for command in recorded]


def flags_of(words):
    """What argparse would make of the flags: the last wins, and a switch is True."""
    flags, name = {}, None
    for word in words:
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            flags[name] = value if has_value else True
        elif name:
            flags[name] = word if flags[name] is True else f"{flags[name]} {word}"
    return flags

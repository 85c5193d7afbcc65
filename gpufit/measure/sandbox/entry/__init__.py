"""The process between gpufit and the command, on Linux: it sets the guard up, and then starts it.

It runs in a bare Python and imports little, since every run waits for it.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any


def main(plan_file: str) -> None:
    """A plan with a canary is a check: that file is written to, and no command is started."""
    plan = json.loads(Path(plan_file).read_bytes())
    try:
        if plan["tier"] == "landlock":
            from .landlock import restrict

            restrict(plan)
        else:
            from .namespaces import enter

            enter(plan)
    except OSError as error:
        sys.exit(str(error))
    if "canary" in plan:
        _write_canary(plan)
    else:
        _become(plan["command"], plan["report"])


def _write_canary(plan: dict[str, Any]) -> None:
    try:
        Path(plan["canary"]).write_bytes(b"written")
    except PermissionError:
        if plan["tier"] != "landlock":
            raise


def _become(command: list[str], report_file: str) -> None:
    """Replace this process by the command. That unlocks the report, which then says how it went."""
    report = os.open(report_file, os.O_WRONLY)
    fcntl.flock(report, fcntl.LOCK_EX)
    os.write(report, b"0")  # the error number, if more digits follow
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        os.write(report, str(error.errno).encode())
        os._exit(127)

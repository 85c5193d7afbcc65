"""The process between gpufit and the command, on Linux: it sets the guard up, and then starts it.

It runs in a bare Python and imports little, since every run waits for it.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any


def main(plan_file: str) -> None:
    """A plan with a canary is a check: that file is written to, and no command is started."""
    from . import landlock, namespaces

    plan = json.loads(Path(plan_file).read_bytes())
    report = os.open(plan.get("report", os.devnull), os.O_WRONLY)
    try:
        if plan["tier"] == "landlock":
            landlock.restrict(plan)
        else:
            namespaces.enter(plan)
    except OSError as error:
        sys.exit(str(error))
    if "canary" in plan:
        _write_canary(plan)
    else:
        _become(plan["command"], report)


def _write_canary(plan: dict[str, Any]) -> None:
    try:
        Path(plan["canary"]).write_bytes(b"written")
    except PermissionError:
        if plan["tier"] != "landlock":
            raise


def _become(command: list[str], report: int) -> None:
    """Replace this process by the command. The report gets a line: empty, or the error number."""
    reader, writer = os.pipe()  # closed by a successful exec
    if child := os.fork():
        os.waitpid(child, 0)
    elif os.fork():  # the command must not find a child that it did not start
        os._exit(0)
    else:
        os.close(writer)
        os.read(reader, 1)
        os.write(report, b"\n")
        os._exit(0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        os.write(report, str(error.errno).encode())
        os._exit(127)

"""The one handler: every failure becomes a message and an exit code."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
import traceback

import typer

from gpufit.cli.output import print_json, say
from gpufit.errors import GpufitError, TrialError

BUG = 70
INTERRUPTED = 130


def report_failure(failure: BaseException, *, as_json: bool) -> int:
    error, status = _explain(failure)
    if as_json:
        fields = ("message", "hint", "file", "line", *(["choices"] if error.choices else []))
        trials = {"trials": error.trials} if isinstance(error, TrialError) else {}
        print_json({"error": {name: getattr(error, name) for name in fields}, **trials})
    else:
        # Only a child's output is several lines: any other line break comes from the input.
        first, *more = str(error).split("\n") if isinstance(error, TrialError) else [str(error)]
        say(("error: ", "bold red"), first, to_stderr=True)
        for line in more:
            say("  | ", line.expandtabs().rstrip(), to_stderr=True)
        if error.hint:
            say(error.hint, to_stderr=True)
        for words in error.choices:
            command = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
            say("  ", command, to_stderr=True)
    return status


def _explain(failure: BaseException) -> tuple[GpufitError, int]:
    if isinstance(failure, GpufitError):
        return failure, failure.exit_code
    if isinstance(failure, (KeyboardInterrupt, typer.Abort)):
        return GpufitError("interrupted"), INTERRUPTED
    # A usage error. Its class is Click's or Typer's own, depending on Typer's release.
    if hasattr(failure, "format_message"):
        command = getattr(getattr(failure, "ctx", None), "command_path", "gpufit")
        return GpufitError(failure.format_message(), f"See: {command} --help"), 2
    message = f"a bug in gpufit ({type(failure).__name__}: {failure})"
    return GpufitError(message, f"Please report it{_log(failure)}."), BUG


def _log(failure: BaseException) -> str:
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", errors="replace", prefix="gpufit-", suffix=".log", delete=False
        ) as log:
            traceback.print_exception(failure, file=log)
    except OSError:
        return ""
    return f", with the traceback in {log.name}"

"""The one handler: every failure becomes a message and an exit code."""

from __future__ import annotations

import re
import sys
import tempfile
import traceback

import typer

from gpufit.cli.output import print_json, say, say_wrapped
from gpufit.core.errors import GpufitError, TrialError
from gpufit.core.redaction import redacted
from gpufit.core.text import quoted

BUG = 70
INTERRUPTED = 130

_STARTS_A_COMMAND = re.compile(r"python[\d.]*|torchrun|accelerate|uv|\S+-cli|launch|train|sft")


def report_failure(failure: BaseException, *, as_json: bool) -> int:
    error, status = _explain(failure)
    if as_json:
        print_json(error_json(error))
    else:
        say_error(error)
    return status


def say_error(error: GpufitError) -> None:
    _redact(error)
    # Only a child's output is several lines: any other line break comes from the input.
    first, *more = str(error).split("\n") if isinstance(error, TrialError) else [str(error)]
    _say_message("error: ", first)
    for line in more:
        say("  | ", line.expandtabs().rstrip(), to_stderr=True)
    if error.hint:
        _say_message("", error.hint)
    for words in error.choices:
        say("  ", " ".join(map(quoted, words)), to_stderr=True)


def _redact(error: GpufitError) -> None:
    error.message, error.hint = redacted(error.message), error.hint and redacted(error.hint)


def error_json(error: GpufitError) -> dict[str, object]:
    _redact(error)
    fields = {name: getattr(error, name) for name in ("message", "hint", "file", "line")}
    if error.choices:
        fields["choices"] = error.choices
    if isinstance(error, TrialError):
        return {"error": fields, "trials": error.trials}
    return {"error": fields}


def report_lost_output(failure: OSError, status: int | None) -> int:
    """The exit code of a command that ran to its end, but whose stdout could not be written."""
    _say_message("error: ", f"the output could not be written: {failure.strerror}")
    _say_message("", "The command still ran to its end. Send its output somewhere else.")
    return status or GpufitError.exit_code


def _say_message(label: str, text: str) -> None:
    """Print to stderr. In a log a message stays on one line, where it can be searched for."""
    if sys.stderr.isatty():
        say_wrapped(label, [text], "bold red", to_stderr=True)
    else:
        say((label, "bold red"), text, to_stderr=True)


def _explain(failure: BaseException) -> tuple[GpufitError, int]:
    if isinstance(failure, GpufitError):
        return failure, failure.exit_code
    if isinstance(failure, (KeyboardInterrupt, typer.Abort)):
        return GpufitError("interrupted"), INTERRUPTED
    # A usage error. Its class is Click's or Typer's own, depending on Typer's release.
    if hasattr(failure, "format_message"):
        command = getattr(getattr(failure, "ctx", None), "command_path", "gpufit")
        is_unmarked = "--" not in sys.argv and any(map(_STARTS_A_COMMAND.fullmatch, sys.argv[2:]))
        advice = "Put -- before a training command. " if is_unmarked else ""
        return GpufitError(failure.format_message(), f"{advice}See: {command} --help"), 2
    message = f"a bug in gpufit ({type(failure).__name__}: {failure})"
    return GpufitError(message, f"Please report it{_log(failure)}."), BUG


def _log(failure: BaseException) -> str:
    """The words that name a log of the traceback. It omits the message, which may hold secrets."""
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", errors="replace", prefix="gpufit-", suffix=".log", delete=False
        ) as log:
            traceback.print_tb(failure.__traceback__, file=log)
            print(type(failure).__name__, file=log)
    except OSError:
        return ""
    return f", with the traceback in {log.name}"

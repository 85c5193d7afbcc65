"""Tell the kinds of Python file apart, and find the settings of each."""

from __future__ import annotations

from pathlib import Path

from gpufit.documents.python import home_made, mmengine
from gpufit.documents.python.findings import Findings
from gpufit.documents.python.interpreter import Interpreter
from gpufit.documents.python.loaders import read_yolo
from gpufit.documents.python.syntax import Source
from gpufit.documents.python.trainer.runs import find_runs
from gpufit.documents.python.values import Record

_DEFAULTS = "The script's options have their defaults. To give others, pass its command after --."
_ONE_PROCESS = "The script is read with WORLD_SIZE unset. With more processes its sizes may differ."


def read_findings(
    source: Source, path: Path, line: int | None, is_ampere: bool
) -> tuple[list[Findings], Interpreter | None]:
    """The findings of one run, or of several that are alike, and all that the code does."""
    if mmengine.is_config(source):
        return [mmengine.read(source, path)], None
    code = Interpreter(source, is_ampere).run()
    if runs := find_runs(code.calls):
        from gpufit.documents.python.trainer.read import read  # only such scripts need it

        found = read(code, runs, line)
    else:
        found = [read_yolo(code, line) or home_made.read(code)]
    if code.parsers.defaults:
        found[0].assumptions.append(_DEFAULTS)
        _note_choices(found[0], code)
    if code.asks_about_processes:
        found[0].batch_warnings.append(_ONE_PROCESS)
    return found, code


def _note_choices(found: Findings, code: Interpreter) -> None:
    """A setting that is an option's default may only have one of that option's choices."""
    defaults = code.parsers.defaults
    limited = {
        defaults[dest].origin: option.choices
        for dest, option in code.parsers.declared.items()
        if option.choices and dest in defaults
    }
    for name, value in found.entries.items() if limited else ():
        inner = value.content.entries if isinstance(value.content, Record) else {}
        for key, leaf in [((name,), value), *(((name, k), v) for k, v in inner.items())]:
            if leaf.origin in limited:
                found.choices[key] = limited[leaf.origin]

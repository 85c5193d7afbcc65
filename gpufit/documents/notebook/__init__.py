"""Jupyter notebooks. Only the sources of the code cells are read, and only they are edited."""

from __future__ import annotations

import re
from pathlib import Path

from gpufit.core.errors import GpufitError, SeveralRunsError
from gpufit.documents.notebook import magics
from gpufit.documents.notebook.cells import Cell, code_cells
from gpufit.documents.notebook.notebook import read_python
from gpufit.documents.notebook.script import Script
from gpufit.documents.parsed import Parsed
from gpufit.documents.reading import MAX_SIZE_MIB
from gpufit.documents.text import split_lines

_LAUNCH = re.compile(
    r"(?m)(^|[;&=])[\w=, \t]*?\b(python[\d.]* (?!-m pip|-V|--version|-c)|torchrun|accelerate launch"
    r"|(trl|llamafactory-cli|axolotl|litgpt|swift|yolo|tune) (?!\W)|deepspeed \S*(\.py|--))"
)


def parse(text: str, path: Path, line: int | None) -> Parsed:
    """The notebook's own Python run, or else the command that it starts."""
    cells = code_cells(text)
    if sum(len(cell.source) for cell in cells) > MAX_SIZE_MIB * 2**20:
        raise GpufitError(
            f"the notebook's code is larger than {MAX_SIZE_MIB} MiB",
            "Move the data out of its cells, into files.",
        )
    if not _may_launch(cells):
        return read_python(text, cells, path, line)
    from gpufit.documents.notebook.launcher import Launcher  # slow to import

    has_python = any(
        code.text.strip()[:1] not in "#" for c in cells for code in magics.python_lines(c.source)
    )
    is_chosen = line is not None and line in _shell_line_numbers(text, cells)
    own = read_python(text, cells, path, line) if has_python and not is_chosen else None
    if not (own and own.run_line):
        launcher = Launcher(text, path, line)
        launcher.check_written_files()
        return launcher
    if line is None and (other := _line_of_training_command(text, path)):
        raise GpufitError(
            f"the notebook trains in Python (line {own.run_line}) and by a command (line {other})",
            f"Choose one of these training runs with --line {own.run_line} or --line {other}.",
            line=max(own.run_line, other),
        )
    return own


def _may_launch(cells: list[Cell]) -> bool:
    """Whether any of the shell's lines may start a training run."""
    lines = (line.text for cell in cells for line in magics.shell_lines(cell.source))
    return any(_LAUNCH.search(line[:500]) and " install " not in line for line in lines)


def _shell_line_numbers(text: str, cells: list[Cell]) -> set[int]:
    script = Script(text, {cell: magics.shell_lines(cell.source) for cell in cells})
    return {script.number(n) for n, line in enumerate(split_lines(script.text), 1) if line.strip()}


def _line_of_training_command(text: str, path: Path) -> int | None:
    from gpufit.documents.notebook.launcher import Launcher  # slow to import

    try:
        return Launcher(text, path, None).run_line
    except SeveralRunsError as error:
        return error.line
    except GpufitError:
        return None

"""Jupyter notebooks. Only the sources of the code cells are read, and only they are edited."""

from __future__ import annotations

import re
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.documents.notebook import magics
from gpufit.documents.notebook.cells import Cell, code_cells
from gpufit.documents.notebook.notebook import Notebook, read_python
from gpufit.documents.parsed import Parsed
from gpufit.documents.reading import MAX_SIZE_MIB

_LAUNCH = re.compile(
    r"(?m)(^|[;&=])[\w=, \t]*?\b(python[\d.]* (?!-m pip|-V|--version|-c)|torchrun|accelerate launch"
    r"|(trl|llamafactory-cli|axolotl|litgpt|swift|yolo|tune) (?!\W)|deepspeed \S*(\.py|--))"
)
_TRAINS_ITSELF = re.compile(r"\.(backward|fit)\(")
_BATCH = re.compile(r"batch|\bbs\b", re.I)


def parse(text: str, path: Path, line: int | None) -> Parsed:
    """The notebook's own Python run, or else the command that it starts."""
    cells = code_cells(text)
    if sum(len(cell.source) for cell in cells) > MAX_SIZE_MIB * 2**20:
        raise GpufitError(
            f"the notebook's code is larger than {MAX_SIZE_MIB} MiB",
            "Move the data out of its cells, into files.",
        )
    commands = _launches(cells)
    if not commands:
        return read_python(text, cells, path, line)
    from gpufit.documents.notebook.launcher import Launcher  # slow to import

    has_python = any(
        code.text.strip()[:1] not in "#" for c in cells for code in magics.python_lines(c.source)
    )
    own = read_python(text, cells, path, line) if has_python else None
    if own and _has_own_run(own, commands):
        return own
    return Launcher(text, path, line)


def _launches(cells: list[Cell]) -> str:
    """The shell's lines, if any of them may start a training run."""
    lines = [line.text for cell in cells for line in magics.shell_lines(cell.source)]
    is_launch = any(_LAUNCH.search(line[:500]) and " install " not in line for line in lines)
    return "".join(lines) if is_launch else ""


def _has_own_run(notebook: Notebook, commands: str) -> bool:
    """IPython also hands variables to a command, as in `--batch_size {batch_size}`."""
    if (notebook.program and notebook.program.framework != "generic") or _TRAINS_ITSELF.search(
        notebook.code
    ):
        return True
    batches = [name for name in notebook.data if _BATCH.search(name)]
    return any(re.search(rf"[{{$]{re.escape(name)}\b", commands) for name in batches)

"""A notebook that trains by itself: its cells are read as one Python file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpufit.core.doubts import Doubt
from gpufit.core.errors import GpufitError
from gpufit.documents.notebook import magics
from gpufit.documents.notebook.cells import Cell, code_cells
from gpufit.documents.notebook.script import Script
from gpufit.documents.parsed import Interpreted
from gpufit.documents.program import Program
from gpufit.documents.python.file import PythonFile
from gpufit.documents.python.syntax import Source, parse_tree
from gpufit.documents.values import KeyPath

_MAY_SET_THE_RUN = re.compile(r"(batch|accum)\w*['\"]? *[=:]|Arguments\(|Config\(|Trainer\(", re.I)
_TRAINS = re.compile(r"(?m)^[^#\n]*\.(backward|fit)\(")
_STARTS = re.compile(r"(?m)^[^#\n]*\.(train|fit)\(")


class Notebook(Interpreted):
    def __init__(self, text: str, script: Script, file: PythonFile, doubts: list[Doubt]) -> None:
        self.text, self.data = text, file.data
        self._script, self._file, self._doubts = script, file, doubts
        program = file.program or Program()
        self.program = replace(program, doubts=(*program.doubts, *doubts))

    @property
    def code(self) -> str:
        return self._script.text

    @property
    def run_line(self) -> int | None:
        """The line that chooses its training run, or None if its Python does not train."""
        found = self._file.found
        if found.run_node:
            return self._file.source.line(found.run_node)
        is_generic = found.framework == "generic"
        if match := (_TRAINS if is_generic else _STARTS).search(self.code):
            return self._script.number(self._script.line_at(match.start()))
        return None if is_generic else self._script.number(1)

    def position(self, key: KeyPath) -> int | None:
        at = self._file.position(key)
        return None if at is None else self._script.position(at)

    def line(self, key: KeyPath) -> int | None:
        line = self._file.line(key)
        return line and self._script.number(line)

    def cell(self, key: KeyPath) -> int | None:
        line = self._file.line(key)
        return line and self._script.cell_on(line).number

    def can_write(self, key: KeyPath) -> bool:
        return self._file.can_write(key)

    def attempts(self, key: KeyPath, value: object) -> Iterator[str]:
        return map(self._script.with_edit, self._file.edits(key, value))

    def reparse(self, text: str) -> Notebook:
        script, doubts = python_script(text, _lines(code_cells(text)))
        return Notebook(text, script, self._file.successor(Source(script.text, script)), doubts)

    def edited(self, changes: Mapping[KeyPath, object]) -> Interpreted:
        asking = Notebook(
            self.text, self._script, self._file.asked_for(list(changes)), self._doubts
        )
        return Interpreted.edited(asking, changes)

    @property
    def side_effects(self) -> object:
        return self._file.side_effects, len(self._doubts)

    def is_derived(self, key: KeyPath) -> bool:
        return self._file.is_derived(key)

    def left_to_do(self, wanted: Mapping[str, Any]) -> dict[KeyPath, object]:
        return self._file.left_to_do(wanted)


def read_python(text: str, cells: list[Cell], path: Path, line: int | None) -> Notebook:
    script, doubts = python_script(text, _lines(cells))
    source = Source(script.text, script)
    if not source.tree.body:
        raise GpufitError("the notebook has no Python code", "Give the notebook that trains.")
    return Notebook(text, script, PythonFile(source, path, line), doubts)


def _lines(cells: list[Cell]) -> dict[Cell, list[magics.Line]]:
    return {cell: magics.python_lines(cell.source) for cell in cells}


def python_script(text: str, lines: dict[Cell, list[magics.Line]]) -> tuple[Script, list[Doubt]]:
    """A cell that is not valid Python is left out, unless the run may depend on it."""
    doubts, first_line = [], 1
    for cell, own in lines.items():
        try:
            parse_tree("".join(line.text for line in own))
        except GpufitError as error:
            if _MAY_SET_THE_RUN.search(cell.source):
                number = Script(text, lines).number(first_line + min(error.line or 1, len(own)) - 1)
                message = f"in cell {cell.number}, {error.message}"
                raise GpufitError(message, error.hint, line=number) from None
            lines[cell] = magics.commented(own)
            doubts.append(
                Doubt(f"Cell {cell.number} is not valid Python, and was left out.", "either")
            )
        first_line += len(own)
    return Script(text, lines), doubts

"""A notebook that starts its training with a `!` line or a %%bash cell."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gpufit.documents import shell
from gpufit.documents.notebook import magics
from gpufit.documents.notebook.cells import code_cells
from gpufit.documents.notebook.script import Script
from gpufit.documents.parsed import Interpreted
from gpufit.documents.python.splices import Splice
from gpufit.documents.values import KeyPath


class Launcher(Interpreted):
    """Its commands are read as a shell script, in which each has its line in the JSON file."""

    def __init__(
        self, text: str, path: Path, line: int | None, earlier: Launcher | None = None
    ) -> None:
        self.text, self._path, self._cells = text, path, code_cells(text)
        self._script = Script(text, {c: magics.shell_lines(c.source) for c in self._cells})
        spread, self._starts, self._blanks = self._script.spread_out()
        self._shell: Interpreted = (
            earlier._shell.reparse(spread) if earlier else shell.parse(spread, path, line)
        )
        self.data, self.program = self._shell.data, self._shell.program

    @property
    def code(self) -> str:
        return Script(self.text, {c: magics.python_lines(c.source) for c in self._cells}).text

    def position(self, key: KeyPath) -> int | None:
        at = self._shell.position(key)
        return None if at is None else self._script.position(self._in_script(at))

    def line(self, key: KeyPath) -> int | None:
        return self._shell.line(key)

    def cell(self, key: KeyPath) -> int | None:
        at = self._shell.position(key)
        return at and self._script.cell_on(self._script.line_at(self._in_script(at))).number

    def inherited_from(self, key: KeyPath) -> tuple[Path, int | None] | None:
        return self._shell.inherited_from(key)

    def can_write(self, key: KeyPath) -> bool:
        return self._shell.can_write(key)

    def attempts(self, key: KeyPath, value: object) -> Iterator[str]:
        old = self._shell.text
        for new in self._shell.attempts(key, value):
            start = _common_length(old, new)
            kept = _common_length(old[start:][::-1], new[start:][::-1])
            written = new[start : len(new) - kept].replace("\r\n", "\n")
            span = self._in_script(start), self._in_script(len(old) - kept)
            yield self._script.with_edit([Splice(*span, written)])

    def reparse(self, text: str) -> Launcher:
        return Launcher(text, self._path, None, self)

    @property
    def side_effects(self) -> object:
        return self._shell.side_effects

    def is_derived(self, key: KeyPath) -> bool:
        return self._shell.is_derived(key)

    def left_to_do(self, wanted: Mapping[str, Any]) -> dict[KeyPath, object]:
        return self._shell.left_to_do(wanted)

    def _in_script(self, at: int) -> int:
        return at - self._blanks[max(bisect_right(self._starts, at) - 1, 0)]


def _common_length(one: str, other: str) -> int:
    unlike = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unlike, min(len(one), len(other)))

"""A notebook's cells as one script, and the way back from the script to the JSON text."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate

from gpufit.documents.notebook.cells import Cell
from gpufit.documents.notebook.magics import Field, Line
from gpufit.documents.python.splices import Edit
from gpufit.documents.python.syntax import Numbering


class Script(Numbering):
    """Its lines have the numbers of the JSON file, if that gives each of them a line of its own."""

    def __init__(self, notebook: str, cells: Mapping[Cell, list[Line]]) -> None:
        self._notebook = notebook
        self._lines = [(cell, line) for cell, lines in cells.items() for line in lines]
        self._starts = [0, *accumulate(len(line.text) for _, line in self._lines)][:-1]
        self.text = "".join(line.text for _, line in self._lines)

    def number(self, line: int) -> int:
        return self._file_lines[line - 1] if 0 < line <= len(self._file_lines) else line

    def name(self, line: int) -> str:
        return f"cell {self.cell_on(line).number}, line {self.number(line)}"

    def cell_on(self, line: int) -> Cell:
        return self._lines[min(line, len(self._lines)) - 1][0]

    def spread_out(self) -> tuple[str, list[int], list[int]]:
        """The text with blank lines that put each line at its number.

        Also where each line starts in that text, and how many blank lines are then above it.
        """
        blanks = [self.number(line) - line for line in range(1, len(self._lines) + 1)]
        gaps = (count - above for above, count in zip([0, *blanks], blanks, strict=False))
        lines = zip(gaps, self._lines, strict=True)
        text = "".join("\n" * gap + line.text for gap, (_, line) in lines)
        return text, [*map(sum, zip(self._starts, blanks, strict=True))], blanks

    def line_at(self, at: int) -> int:
        return bisect_right(self._starts, at)

    def position(self, at: int) -> int:
        """Where in the JSON text a character of the script is."""
        cell, offset = self._place(at)
        return cell.position(self._notebook, offset)

    def field_around(self, at: int) -> tuple[int, int, Field] | None:
        """The field that a place is in or at an end of, with its own start and end."""
        index = self.line_at(at) - 1
        start, fields = self._starts[index], self._lines[index][1].fields
        places = ((start + field.start, start + field.end, field) for field in fields)
        return next((place for place in places if place[0] <= at <= place[1]), None)

    def with_edit(self, edit: Edit) -> str:
        """The JSON text of the notebook whose script has this edit."""
        text = self._notebook
        for start, end, new in sorted(edit, reverse=True):
            cell, offset = self._place(start)
            code = new.replace("\n", "\r\n") if "\r\n" in cell.source else new
            written = cell.written(self._notebook, offset, code)
            text = text[: self.position(start)] + written + text[self.position(end) :]
        return text

    def _place(self, at: int) -> tuple[Cell, int]:
        index = self.line_at(at) - 1
        cell, line = self._lines[index]
        column = at - self._starts[index]
        passed = [field for field in line.fields if field.end <= column]
        column = min([column, *(field.start for field in line.fields if field.end > column)])
        column += sum(field.written - (field.end - field.start) for field in passed)
        return cell, min(line.start + column, len(cell.source))

    @cached_property
    def _file_lines(self) -> list[int]:
        text, numbers, counted = self._notebook, [], 0
        line_break, number = "\n" if "\n" in text else "\r", 1
        for cell, line in self._lines:
            at = cell.pieces[cell.piece_at(line.start)].start
            number, counted = number + text.count(line_break, counted, at), at
            numbers.append(number)
        return numbers if len(set(numbers)) == len(numbers) else []

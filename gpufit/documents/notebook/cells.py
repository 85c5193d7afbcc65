"""The code cells in a notebook's JSON, and where each of their characters is written."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from gpufit.core.errors import GpufitError
from gpufit.documents.text import line_number, line_start, skip
from gpufit.documents.tree import no_settings, too_deep

_GAP = re.compile(r"[ \t\r\n]*")
_CHARACTER = re.compile(
    r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\.|.",  # a surrogate pair is one character
    re.DOTALL,
)
_DECODER = json.JSONDecoder(strict=False, parse_int=str)


class Piece(NamedTuple):
    """One JSON string of a cell's source."""

    start: int  # of its opening quote
    end: int
    text: str


class Cell:
    def __init__(self, number: int, pieces: list[Piece], is_list: bool) -> None:
        self.number = number  # from 1, among all cells
        self.pieces = pieces
        self.is_list = is_list
        self.source = "".join(piece.text for piece in pieces)
        self._starts = [0, *accumulate(len(piece.text) for piece in pieces)][:-1]

    def piece_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def position(self, text: str, offset: int) -> int:
        """Where in the JSON text a character of the source is."""
        index = self.piece_at(offset)
        piece, count = self.pieces[index], offset - self._starts[index]
        for passed, match in enumerate(_CHARACTER.finditer(text, piece.start + 1, piece.end - 1)):
            if passed == count:
                return match.start()
        return piece.end - 1

    def written(self, text: str, offset: int, code: str) -> str:
        """New code as JSON. In a list of lines, each new line gets a string of its own."""
        lines = [json.dumps(line)[1:-1] for line in re.split(r"(?<=\n)", code)]
        return (f'"{self._separator(text, offset)}"' if self.is_list else "").join(lines)

    def _separator(self, text: str, offset: int) -> str:
        index = min(self.piece_at(offset), len(self.pieces) - 2)
        if index >= 0:
            return text[self.pieces[index].end : self.pieces[index + 1].start]
        start = self.pieces[0].start
        return "," + (
            text[text.rfind("[", 0, start) + 1 : start] if line_start(text, start) else ""
        )


def code_cells(text: str) -> list[Cell]:
    if not text.strip():
        raise no_settings()
    reader = _Reader(text)
    try:
        return reader.notebook()
    except json.JSONDecodeError as error:
        raise GpufitError(
            f"the notebook is not valid JSON: {error.msg.removesuffix(' at').lower()}",
            "Open it in Jupyter and save it again.",
            line=line_number(text, error.pos),
        ) from None
    except RecursionError:
        raise too_deep(None) from None


class _Reader:
    """Walks down to the sources. All else, such as the outputs, is passed over at C's speed."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = skip(_GAP, text, 0)

    def notebook(self) -> list[Cell]:
        cells = None
        for key in self._keys() if self._is_at("{") else ():
            if key == "cells" and self._is_at("["):
                cells = [self._cell(number) for number in self._items("]")]
            else:
                self._value()
        if cells is None:
            hint = "Give a notebook in format 4. Jupyter converts an older one when it saves it."
            raise GpufitError("the file has no list of cells, so it is not a notebook", hint)
        if self._at < len(self._text):
            raise json.JSONDecodeError("Extra data", self._text, self._at)
        return [cell for cell in cells if cell]

    def _cell(self, number: int) -> Cell | None:
        if not self._is_at("{"):
            raise json.JSONDecodeError("Expecting a cell", self._text, self._at)
        kind, pieces, is_list = None, [], False
        for key in self._keys():
            if key == "source":
                is_list = self._is_at("[")
                pieces = [self._piece() for _ in (self._items("]") if is_list else [0])]
            elif key == "cell_type":
                kind = self._value()
            else:
                self._value()
        return Cell(number, pieces, is_list) if kind == "code" and pieces else None

    def _piece(self) -> Piece:
        if not self._is_at('"'):
            raise json.JSONDecodeError("Expecting a line of source", self._text, self._at)
        start = self._at
        line, end = _DECODER.raw_decode(self._text, start)
        self._at = skip(_GAP, self._text, end)
        return Piece(start, end, line)

    def _keys(self) -> Iterator[object]:
        for _ in self._items("}"):
            key = self._value()
            self._expect(":")
            yield key

    def _items(self, closing: str) -> Iterator[int]:
        """Yields a number from 1 at the start of each item, which the caller then reads."""
        self._at = skip(_GAP, self._text, self._at + 1)
        count = 0
        while not self._is_at(closing):
            if count:
                self._expect(",")
            count += 1
            yield count
        self._expect(closing)

    def _value(self) -> Any:
        value, end = _DECODER.raw_decode(self._text, self._at)
        self._at = skip(_GAP, self._text, end)
        return value

    def _is_at(self, mark: str) -> bool:
        return self._text.startswith(mark, self._at)

    def _expect(self, mark: str) -> None:
        if not self._is_at(mark):
            raise json.JSONDecodeError(f"Expecting '{mark}'", self._text, self._at)
        self._at = skip(_GAP, self._text, self._at + 1)

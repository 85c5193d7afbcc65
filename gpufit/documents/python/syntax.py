"""A Python text's syntax tree, and where in the text each of its nodes is."""

from __future__ import annotations

import ast
import re
import warnings
from functools import cached_property
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.documents.tree import too_deep

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Numbering:
    """How the user knows the lines of the code. A notebook has other numbers, and cells."""

    def number(self, line: int) -> int:
        return line

    def name(self, line: int) -> str:
        return f"line {line}"


class Source:
    """Raises GpufitError if the text is not Python."""

    def __init__(self, text: str, numbering: Numbering | None = None) -> None:
        self.text = text
        self.numbering = numbering or Numbering()
        self.tree = parse_tree(text)
        self._readable = _readable(text)
        self._line_starts = [0, *(match.end() for match in _LINE_BREAK.finditer(text))]

    @cached_property
    def nodes(self) -> frozenset[ast.AST]:
        return frozenset(ast.walk(self.tree))

    def start(self, node: Any) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Any) -> int:
        return self._offset(node.end_lineno, node.end_col_offset)

    def of(self, node: ast.AST) -> str:
        """The text of a node."""
        return self.text[self.start(node) : self.end(node)]

    def line(self, node: Any) -> int:
        return self.numbering.number(node.lineno)

    def covers(self, node: Any, line: int) -> bool:
        return self.line(node) <= line <= self.numbering.number(node.end_lineno)

    def place(self, node: Any) -> str:
        """Where a node is, in words."""
        return self.numbering.name(node.lineno)

    def _offset(self, line: int, column_bytes: int) -> int:
        start = self._line_starts[line - 1]
        head = self._readable[start : start + column_bytes]
        if head.isascii():
            return start + column_bytes
        return start + len(head.encode()[:column_bytes].decode(errors="ignore"))


def parse_tree(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the user's code, such as "\d" in a string
            return ast.parse(_LINE_BREAK.sub("\n", _readable(text)))
    except (RecursionError, MemoryError):
        raise too_deep(None) from None
    except (SyntaxError, ValueError) as error:
        cause, line = getattr(error, "msg", str(error)), getattr(error, "lineno", None)
        if cause.startswith("too many"):
            raise too_deep(line) from None
        message = f"the code is not valid Python: {re.split('[.;] ', cause)[0]}"
        hint = "Correct it. If it needs a newer Python, install gpufit with that one."
        raise GpufitError(message, hint, line=line) from None


def _readable(text: str) -> str:
    """A byte that is not UTF-8 is read as one letter, which leaves every position as it is."""
    return _SURROGATE.sub("\N{LATIN SMALL LETTER THORN}", text)

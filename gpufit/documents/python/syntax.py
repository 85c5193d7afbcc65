"""A Python text's syntax tree, and where in the text each of its nodes is."""

from __future__ import annotations

import ast
import re
import warnings
from bisect import bisect_right
from typing import Any

from gpufit.core.errors import GpufitError

MAX_DEPTH = 100

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Source:
    """Raises GpufitError if the text is not Python."""

    def __init__(self, text: str) -> None:
        self.text = text
        # A byte that is not UTF-8 is read as one letter, which leaves every position as it is.
        self._readable = _SURROGATE.sub("\N{LATIN SMALL LETTER THORN}", text)
        self._line_starts = [0, *(match.end() for match in _LINE_BREAK.finditer(text))]
        self.tree = _parse(_LINE_BREAK.sub("\n", self._readable))

    def start(self, node: Any) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Any) -> int:
        return self._offset(node.end_lineno, node.end_col_offset)

    def of(self, node: ast.AST) -> str:
        """The text of a node."""
        return self.text[self.start(node) : self.end(node)]

    def line(self, at: int) -> int:
        return bisect_right(self._line_starts, at)

    def _offset(self, line: int, column_bytes: int) -> int:
        start = self._line_starts[line - 1]
        head = self._readable[start : start + column_bytes]
        if head.isascii():
            return start + column_bytes
        return start + len(head.encode()[:column_bytes].decode())


def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the user's code, such as "\d" in a string
            return ast.parse(text)
    except (RecursionError, MemoryError):
        raise too_deep() from None
    except (SyntaxError, ValueError) as error:
        cause, line = getattr(error, "msg", str(error)), getattr(error, "lineno", None)
        if cause.startswith("too many"):
            raise too_deep(line) from None
        message = f"this is not valid Python: {cause.partition('. ')[0]}"
        raise GpufitError(message, "Correct the syntax and try again.", line=line) from None


def too_deep(line: int | None = None) -> GpufitError:
    message = f"the code is nested more than {MAX_DEPTH} levels deep"
    return GpufitError(message, "Split the expression into simpler ones.", line=line)

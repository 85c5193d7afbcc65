"""Lines and splices, for text whose lines end in any mix of LF, CRLF and CR."""

from __future__ import annotations

import re

LINE_START = r"(?<![^\r\n])"
"""Like `^` in a multi-line pattern, which does not know CR."""

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_BLANKS = re.compile(r"[ \t]*")


def skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    """The position after `pattern`, or `at` where it does not match."""
    match = pattern.match(text, at)
    return match.end() if match else at


def split_lines(text: str) -> list[str]:
    """`splitlines` would also break at characters that end no line in these formats."""
    return _LINE_BREAK.split(text)


def line_number(text: str, at: int) -> int:
    return 1 + text.count("\n", 0, at) + text.count("\r", 0, at) - text.count("\r\n", 0, at)


def line_start(text: str, at: int) -> int:
    return max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1


def line_end(text: str, at: int) -> int:
    match = _LINE_BREAK.search(text, at)
    return match.start() if match else len(text)


def column(text: str, at: int) -> int:
    return at - line_start(text, at)


def indentation(text: str, at: int) -> str:
    start = line_start(text, at)
    return text[start : skip(_BLANKS, text, start)]


def starts_line(text: str, at: int) -> bool:
    return column(text, at) == len(indentation(text, at))


def splice(text: str, start: int, end: int, new: str) -> str:
    """Put `new` in place of a span. Each LF in it becomes the line end in use there."""
    previous_line = max(line_start(text, start) - 2, 0)
    nearby = _LINE_BREAK.search(text, start) or _LINE_BREAK.search(text, previous_line)
    return text[:start] + new.replace("\n", nearby[0] if nearby else "\n") + text[end:]


def insert(text: str, at: int, new: str) -> str:
    return splice(text, at, at, new)


def remove_lines(text: str, start: int, end: int) -> str:
    """Drop the lines that a span touches. A missing final newline stays missing."""
    head, end = text[: line_start(text, start)], line_end(text, end)
    if end == len(text):
        return head.removesuffix("\n").removesuffix("\r")
    return head + text[skip(_LINE_BREAK, text, end) :]

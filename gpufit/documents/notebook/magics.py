"""The lines of a cell as plain Python, or as a shell script: each line stays one line."""

from __future__ import annotations

import re
from typing import NamedTuple

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_CELL_MAGIC = re.compile(r"(?:\s*#[^\r\n]*[\r\n])*\s*%%(\w+)[^\r\n]*")
_RUNS_PYTHON = ("time", "timeit", "capture", "prun", "memit", "wandb")
_RUNS_SHELL = re.compile(r"%%(script\s+)?(bash|sh|shell)\b")
_ESCAPE = re.compile(
    r"""[!%?] | [\w.]+\?\??\s*$
    | (?P<target>[\w.,\ ]+=\s*)[!%]
    | (pip3?|conda|cd|ls|pwd|cat|mkdir|cp|mv|rm)(\ +[\w/~"'$-]|\ +\.\.|\s*$)""",
    re.VERBOSE,
)
# Each `!` line has a shell of its own, so only %cd moves the later ones.
_COMMAND = re.compile(r"[ \t]*(!(?!\s*cd [^;&]*$)|%(?=cd ))")
_TOKEN = re.compile(r"""\\.|\"\"\"|'''|["'#()\[\]{}]""", re.DOTALL)


class Field(NamedTuple):
    """The columns of a line that IPython has filled in."""

    start: int
    end: int
    written: int  # the length of what stands for them in the cell
    number: int  # among the notebook's fields


class Line(NamedTuple):
    text: str  # with its line break
    start: int  # the offset in the cell that its first column stands for
    fields: tuple[Field, ...] = ()


def python_lines(source: str) -> list[Line]:
    """IPython's own lines become comments, with `pass` where a statement is needed."""
    lines = _dedented(source)
    magic = _CELL_MAGIC.match(source)
    if magic and magic[1] not in _RUNS_PYTHON:
        return commented(lines)
    result, state, is_escape = [], _State(), False
    for text, start, _ in lines:
        code = text.lstrip(" \t\f")
        indent = text[: len(text) - len(code)]
        if is_escape:
            new = f"# {text}"
        elif state.is_continued or not (escape := _ESCAPE.match(code)):
            new = text
        elif code.startswith("%time ") and code[6:].strip():
            new = f"{indent}if 1: {code[6:]}"  # as long as the magic, so that no column moves
        elif escape["target"]:
            new, is_escape = f"{indent}{escape['target']}list()  # {code}", True
        else:
            new, is_escape = f"{indent}pass  # {code}" if indent else f"# {code}", True
        state.read("" if is_escape else new)
        is_escape = is_escape and _is_continued(text)
        result.append(Line(new, start))
    return result


def shell_lines(source: str) -> list[Line]:
    """The `!` lines and the %%bash cells. Every other line is left empty."""
    magic = _CELL_MAGIC.match(source)
    is_script = magic and _RUNS_SHELL.search(magic[0])
    result, is_escape = [], False
    for text, start, _ in _dedented(source):
        mark = _COMMAND.match(text)
        if magic and magic[1] not in _RUNS_PYTHON:
            result.append(Line(text if is_script and start >= magic.end() else "\n", start))
        elif is_escape or mark:
            cut = 0 if is_escape or not mark else mark.end()
            result.append(Line(text[cut:], start + cut))
            is_escape = _is_continued(text)
        else:
            result.append(Line("\n", start))
    return result


def commands(source: str) -> list[list[int]]:
    """The indexes of the lines of each `!` command. IPython fills no values into a %%bash cell."""
    magic = _CELL_MAGIC.match(source)
    found: list[list[int]] = []
    is_escape = False
    for index, line in enumerate(
        [] if magic and magic[1] not in _RUNS_PYTHON else _dedented(source)
    ):
        if is_escape or _COMMAND.match(line.text):
            found += [] if is_escape else [[]]
            found[-1].append(index)
            is_escape = _is_continued(line.text)
    return found


def written_file(source: str) -> str | None:
    """The name of the file that a %%writefile cell writes."""
    magic = _CELL_MAGIC.match(source)
    return (
        magic[0].split()[-1].strip("'\"") if magic and magic[1] in ("writefile", "file") else None
    )


def commented(lines: list[Line]) -> list[Line]:
    return [Line(f"# {text}", start) for text, start, _ in lines]


def _is_continued(line: str) -> bool:
    return line.rstrip("\r\n").endswith("\\")


def _dedented(source: str) -> list[Line]:
    """IPython takes the indentation of a cell's first line off all its lines."""
    first = re.match(r"(?:[ \t]*[\r\n])*([ \t]*)", source)
    indent, lines = first[1] if first else "", []
    for match in _LINE.finditer(source):
        cut = len(indent) if match[0].startswith(indent) else 0
        ending = "" if match[0].endswith(("\n", "\r")) else "\n"
        lines.append(Line(match[0][cut:] + ending, match.start() + cut))
    return lines


class _State:
    """Whether the next line is inside a string or brackets, where `%` and `!=` are Python's."""

    def __init__(self) -> None:
        self._quote, self._depth, self._has_backslash = "", 0, False

    @property
    def is_continued(self) -> bool:
        return bool(self._quote) or self._depth > 0 or self._has_backslash

    def read(self, line: str) -> None:
        self._has_backslash, at = _is_continued(line), 0
        while match := _TOKEN.search(line, at):
            token, at = match[0], match.end()
            if self._quote:
                if token.startswith(self._quote):
                    self._quote, at = "", match.start() + len(self._quote)
            elif token == "#":
                self._has_backslash = False
                break
            elif token[0] in "\"'":
                self._quote = token
            elif token[0] != "\\":
                self._depth += 1 if token in "([{" else -1
        if len(self._quote) == 1 and not self._has_backslash:
            self._quote = ""

"""Printing. Text from files and users is shown as it is, never as markup or terminal escapes."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rich.console import Console

# Text, or text with a Rich style.
Piece = str | tuple[str, str]

_GLUE = "\N{NO-BREAK SPACE}"


def _console(to_stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=to_stderr, highlight=False, soft_wrap=True)


def can_show(text: str) -> bool:
    """A Windows console, or a pipe from one, is often not UTF-8."""
    try:
        text.encode(sys.stdout.encoding or "ascii")
    except UnicodeEncodeError:
        return False
    return True


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() and can_show(c) else ascii(c)[1:-1] for c in text)


def say(*pieces: Piece, to_stderr: bool = False) -> None:
    """Print one line."""
    from rich.text import Text

    styled = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
    line = Text.assemble(*[(_visible(text), style) for text, style in styled])
    line.rstrip()
    console = _console(to_stderr)
    with console.capture() as capture:
        console.print(line)
    _write(capture.get(), sys.stderr if to_stderr else sys.stdout)


def _write(text: str, stream: TextIO) -> None:
    """A reader that stops early, as `head` does, must not cut the command short."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say_wrapped(label: str, texts: Iterable[str], style: str = "", text_style: str = "") -> None:
    """Print paragraphs, each after the label and indented under it."""
    width = min(_console().width, 100) - len(label)
    for text in texts:
        glued = re.sub(r"(--[\w-]+) ", rf"\1{_GLUE}", text)  # an option stays with its value
        lines = textwrap.wrap(glued, max(width, 20), break_long_words=False, break_on_hyphens=False)
        for number, line in enumerate(lines):
            say(
                (" " * len(label) if number else label, style),
                (line.replace(_GLUE, " "), text_style),
            )


def say_table(rows: Sequence[Sequence[Piece]], right: Iterable[int] = (), indent: int = 2) -> None:
    """Print columns, those numbered in `right` aligned to the right. Nothing is ever cut off."""
    cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(len(text) for text, _ in column) for column in zip(*cells, strict=True)]
    room = _console().width - indent - sum(width + 2 for width in widths[:-1] if width)
    for *leading, last in cells:
        padded = [
            (f"{text:{'>' if column in right else '<'}{widths[column]}}  ", style)
            for column, (text, style) in enumerate(leading)
            if widths[column]
        ]
        if len(last[0]) <= room:
            say(
                " " * indent,
                *padded,
                (last[0].rjust(widths[-1] * (len(leading) in right)), last[1]),
            )
        else:  # a long remark reads better on a line of its own than broken
            say(" " * indent, *padded)
            say_wrapped(" " * (indent + 4), [last[0]], text_style=last[1])


def nearby(path: Path) -> str:
    """A path within the current folder, without that folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def quoted(path: Path) -> str:
    """A path as it must be typed in a command."""
    text = nearby(path)
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)


def to_json(value: object) -> str:
    def plain(item: Any) -> object:
        return vars(item) if dataclasses.is_dataclass(item) else str(item)

    return json.dumps(value, indent=2, default=plain) + "\n"


def print_json(value: object) -> None:
    _write(to_json(value), sys.stdout)


@contextmanager
def showing_progress(spinner: bool = True) -> Iterator[Callable[[str], None]]:
    """On stderr: a spinner on a terminal, and elsewhere one line when the slow work starts."""
    if not (spinner and sys.stderr.isatty()):
        announce = cache(lambda: say("Tracing the model...", to_stderr=True))
        yield lambda _: announce()
        return
    from rich.text import Text

    with _console(to_stderr=True).status("Reading the config", spinner="line") as status:
        yield lambda text: status.update(Text(_visible(text)))

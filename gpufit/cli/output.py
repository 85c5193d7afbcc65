"""Printing. Text from files and users is shown as it is, never as markup or terminal escapes."""

from __future__ import annotations

import dataclasses
import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from gpufit.core.text import as_argument, escape_bytes, quoted, visible

if TYPE_CHECKING:
    from rich.console import Console

# Text, or text with a Rich style.
Piece = str | tuple[str, str]

MOST_STAGES = 30

_GLUE = "\N{NO-BREAK SPACE}"


def _console(to_stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=to_stderr, highlight=False, soft_wrap=True)


def line_width() -> int:
    return _console().width


def is_in_colour() -> bool:
    console = _console()
    return console.is_terminal and not console.no_color


def can_show(text: str) -> bool:
    return _visible(text) == text


def _visible(text: str) -> str:
    """The text as stdout can show it. A Windows console, or a pipe from one, is often not UTF-8."""
    return visible(text, sys.stdout.encoding or "ascii")


def cells(text: str) -> int:
    """How wide a text is on the screen."""
    from rich.cells import cell_len

    return cell_len(_visible(text))


def styled(piece: Piece) -> tuple[str, str]:
    return (piece, "") if isinstance(piece, str) else piece


def say(*pieces: Piece, to_stderr: bool = False) -> None:
    """Print one line."""
    from rich.text import Text

    line = Text.assemble(*[(_visible(text), style) for text, style in map(styled, pieces)])
    line.rstrip()
    console = _console(to_stderr)
    with console.capture() as capture:
        console.print(line)
    _write(capture.get(), sys.stderr if to_stderr else sys.stdout)


def _write(text: str, stream: TextIO) -> None:
    stream.write(text)
    stream.flush()


def say_wrapped(
    label: str, texts: Iterable[str], style: str = "", text_style: str = "", to_stderr: bool = False
) -> None:
    """Print paragraphs, each after the label and indented under it."""
    width = max(min(line_width(), 100) - len(label), 20)
    for text in texts:
        # An option stays with its value.
        glued = re.sub(r"(--[\w-]+) ", rf"\1{_GLUE}", _visible(text))
        lines = textwrap.wrap(glued, width, break_long_words=False, break_on_hyphens=False)
        for number, line in enumerate(lines):
            start = " " * len(label) if number else label
            say((start, style), (line.replace(_GLUE, " "), text_style), to_stderr=to_stderr)


def nearby(path: Path) -> str:
    """The path relative to the current folder, if it is inside it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def typed(path: Path) -> str:
    """A path as it must be typed in a command."""
    return quoted(as_argument(nearby(path)))


def to_json(value: object) -> str:
    return json.dumps(_plain(value), indent=2, default=str) + "\n"


def _plain(value: object) -> object:
    """The value as dicts and lists, and without the lone surrogates that JSON parsers refuse."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {_plain(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return escape_bytes(value) if isinstance(value, str) else value


def print_json(value: object) -> None:
    _write(to_json(value), sys.stdout)


@contextmanager
def showing_progress(spinner: bool = True) -> Iterator[Callable[[str], None]]:
    """On stderr: a spinner on a terminal, and elsewhere one line for each stage of the work."""
    if not (spinner and sys.stderr.isatty()):
        yield partial(_announce, set())
        return
    from rich.text import Text

    with _console(to_stderr=True).status("Reading the config", spinner="line") as status:
        yield lambda text: status.update(Text(_visible(_with_bar(text))))


def _with_bar(text: str) -> str:
    """A text that ends in a percentage gets a bar before that."""
    stage, _, share = text.rpartition(" ")
    if not re.fullmatch(r"\d+%", share):
        return text
    return f"{stage} [{'#' * (int(share[:-1]) // 5):<20}] {share}"


def _announce(stages: set[str], text: str) -> None:
    """Texts that differ only in their numbers are of one stage, and so are all traces."""
    text = "Tracing the model" if text.startswith("Tracing") else text
    is_a_start = text.endswith("starting the program")  # which is slow, so each gets a line
    stage = text if is_a_start else re.sub(r"\d[\d,.]*", "", text)
    if stage not in stages and (is_a_start or len(stages) < MOST_STAGES):
        stages.add(stage)
        say(f"{text}...", to_stderr=True)

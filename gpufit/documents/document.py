"""A config file: its bytes, its data, and edits that are proved by reading them back."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.core.text import command_line
from gpufit.documents import formats
from gpufit.documents.encoding import decode, encode
from gpufit.documents.parsed import Parsed
from gpufit.documents.program import Program
from gpufit.documents.reading import read_limited, within_limit
from gpufit.documents.text import line_end, line_number, line_start
from gpufit.documents.values import KeyPath

_COMMAND = Path("gpufit-command.sh")


@dataclass(frozen=True)
class Document:
    path: Path
    raw: bytes = field(repr=False)
    parsed: Parsed = field(repr=False, compare=False)
    is_command: bool = False  # then it is no file, and `path` only places it in the current folder

    @property
    def file(self) -> Path | None:
        return None if self.is_command else self.path

    @property
    def text(self) -> str:
        """The decoded file, without a BOM."""
        return self.parsed.text

    @property
    def movable_raw(self) -> bytes:
        """The bytes for a copy in another folder."""
        text = self.parsed.movable_text
        return self.raw if text == self.text else encode(text, self.raw)

    @property
    def data(self) -> dict[str, Any]:
        """Plain values, with aliases, variables and base files resolved. Not to be mutated."""
        return self.parsed.data

    @property
    def program(self) -> Program | None:
        return self.parsed.program

    def line(self, key: KeyPath) -> int | None:
        """The line, from 1, on which the key is written."""
        return self.parsed.line(key)

    def place(self, key: KeyPath) -> tuple[Path | None, int | None]:
        """The file and the line that give the key its value."""
        own = self.file, self.line(key) if key and self.file else None
        return (self.parsed.inherited_from(key) if key else None) or own

    def line_text(self, key: KeyPath) -> str:
        """The text of the line on which the key is written, or "" if it is not written."""
        at = self.parsed.position(key)
        return "" if at is None else self.text[line_start(self.text, at) : line_end(self.text, at)]

    def overridden_line(self, key: KeyPath) -> int | None:
        """The line on which the key is also written, to no effect since a later one wins."""
        at = self.parsed.overridden_position(key)
        return None if at is None else line_number(self.text, at)

    def edit(self, changes: Mapping[KeyPath, object]) -> Document:
        """The document with these values set, added or removed, and nothing else changed.

        The result is only returned once it has been read back as exactly right.
        """
        if not changes:
            return self
        with _blaming(self.file):
            parsed = self.parsed.edited(changes)
            return replace(self, raw=encode(parsed.text, self.raw), parsed=parsed)


def read_document(path: Path, line: int | None = None) -> Document:
    with _blaming(path):
        return parse_document(_read_bytes(path), path, line)


def parse_document(raw: bytes, path: Path, line: int | None = None) -> Document:
    """Parse a file's bytes. `path` names it in errors, and its extension suggests the format.

    `line` chooses among the training runs of a script.
    """
    with _blaming(path):
        text = decode(within_limit(raw, path))
        return Document(path, raw, formats.parse(text, path, line))


def parse_command(words: Sequence[str]) -> Document:
    """The command as a script of one line. A single word is a whole command, in quotes."""
    text = words[0] if len(words) == 1 else command_line(words)
    with _blaming(None):
        raw = within_limit(os.fsencode(text), _COMMAND)
        return Document(_COMMAND, raw, formats.parse(text, _COMMAND, None), is_command=True)


def _read_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise GpufitError("this is a folder, not a file", "Name the config file inside it.")
        return read_limited(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise GpufitError("the file does not exist", "Check the path and its spelling.") from None
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        hint = "Check the path and the file's permissions."
        raise GpufitError(f"the file cannot be read: {cause}", hint) from None


@contextmanager
def _blaming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except GpufitError as error:
        error.file = error.file or path
        error.line = error.line if error.file else None
        raise

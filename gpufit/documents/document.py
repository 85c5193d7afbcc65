"""A config file: its bytes, its data, and edits that are proved by reading them back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import starmap, takewhile
from pathlib import Path
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.documents import formats
from gpufit.documents.editor import Editor
from gpufit.documents.encoding import decode, encode
from gpufit.documents.merging import merged
from gpufit.documents.reading import read_limited, within_limit
from gpufit.documents.spelling import QUOTES, like_quoted
from gpufit.documents.text import line_end, line_number, line_start
from gpufit.documents.values import KeyPath, differences, dotted, with_changes

# Beyond one splice a change: those that keep the old value at each alias of a changed anchor.
_MAX_EXTRA_SPLICES = 200


@dataclass(frozen=True)
class Document:
    path: Path
    raw: bytes = field(repr=False)
    _editor: Editor = field(repr=False, compare=False)

    @property
    def text(self) -> str:
        """The decoded file, without a BOM."""
        return self._editor.text

    @property
    def data(self) -> dict[str, Any]:
        """Plain values, with aliases and merge keys resolved. Not to be mutated."""
        data: dict[str, Any] = self._editor.root.value
        return data

    def line(self, key: KeyPath) -> int | None:
        """The line, from 1, on which the key is written."""
        entry = self._editor.root.find(key)
        return line_number(self.text, entry.start) if entry else None

    def line_text(self, key: KeyPath) -> str:
        """The text of the line on which the key is written, or "" if it is not written."""
        entry = self._editor.root.find(key)
        if entry is None:
            return ""
        return self.text[line_start(self.text, entry.start) : line_end(self.text, entry.start)]

    def overridden_line(self, key: KeyPath) -> int | None:
        """The line on which the key is also written, to no effect since a later one wins."""
        entry = self._editor.root.overridden(key)
        return line_number(self.text, entry.start) if entry else None

    def edit(self, changes: Mapping[KeyPath, object]) -> Document:
        """The document with these values set, added or removed, and nothing else changed.

        Each round splices in values that are not yet as wanted and parses the text again, so
        the result is only returned once it has been read back as exactly right.
        """
        with _blaming(self.path):
            formed = {key: self._in_old_form(key, value) for key, value in changes.items()}
            wanted = with_changes(self.data, formed)
            editor, steps = self._editor, list(differences(self.data, wanted))
            splices_left = len(steps) + _MAX_EXTRA_SPLICES
            while steps:
                together = list(takewhile(editor.stands_alone, steps)) or steps[:1]
                if len(together) > splices_left:
                    raise self._refusal(next(iter(changes)))
                text, splices = merged(editor.text, starmap(editor.change, together))
                editor = self._read_back(text, editor, together[0][0])
                splices_left -= splices
                steps = list(differences(editor.root.value, wanted))
            return replace(self, raw=encode(editor.text, self.raw), _editor=editor)

    def _in_old_form(self, key: KeyPath, value: object) -> object:
        entry = self._editor.root.find(key)
        if entry is None or not isinstance(entry.node.value, str):
            return value
        is_quoted = self._editor.source(entry.node).startswith(QUOTES)
        return like_quoted(entry.node.value, value) if is_quoted else value

    def _read_back(self, text: str, editor: Editor, key: KeyPath) -> Editor:
        try:
            changed = editor.reparse(text)
        except GpufitError:
            raise self._refusal(key) from None
        if text == editor.text or not isinstance(changed.root.value, dict):
            raise self._refusal(key)
        return changed

    def _refusal(self, key: KeyPath) -> GpufitError:
        return GpufitError(
            f"cannot change {dotted(key)} without disturbing the rest of the file",
            "Make this change by hand.",
            line=self.line(key),
        )


def read_document(path: Path) -> Document:
    with _blaming(path):
        return parse_document(_read_bytes(path), path)


def parse_document(raw: bytes, path: Path) -> Document:
    """Parse a file's bytes. `path` names it in errors, and its extension suggests the format."""
    with _blaming(path):
        text = decode(within_limit(raw, path))
        return Document(path, raw, formats.parse(text, path.suffix.lower()))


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
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except GpufitError as error:
        error.file = path
        raise

"""A config's values as a dialect reads them: typed, located, and with pending edits laid over."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from gpufit.dialects.hints import Hints, key_path
from gpufit.documents import Document, KeyPath, dotted, with_changes
from gpufit.errors import EstimateError, GpufitError
from gpufit.models.card import ModelCard

Key = str | KeyPath
Edits = Mapping[KeyPath, object]

# Far above any real batch or length, and low enough that listing divisors is instant.
LARGEST_COUNT = 10**9

_ABSENT = object()
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Source:
    document: Document
    hints: Hints = field(default_factory=Hints)
    edits: Edits = field(default_factory=dict)
    card: ModelCard | None = None  # once the model has been found
    card_error: EstimateError | None = None  # or why it was not

    @cached_property
    def data(self) -> dict[str, Any]:
        return with_changes(self.document.data, self.edits)

    def edited(self, edits: Edits) -> Source:
        return replace(self, edits={**self.edits, **edits})

    def written(self) -> Source:
        """The edits spliced into the text, and the text parsed again."""
        return replace(self, document=self.document.edit(self.edits), edits={})

    def has(self, *keys: Key) -> bool:
        """Whether any of the keys is written, even with no value."""
        return any(self._find(key) is not _ABSENT for key in keys)

    def first(self, *keys: Key) -> KeyPath | None:
        """The first key that has a value, or failing that the first that is written at all."""
        written = [key_path(key) for key in keys if self.has(key)]
        return next(iter([key for key in written if self.get(key) is not None] + written), None)

    def get(self, key: Key | None, default: Any = None) -> Any:
        value = None if key is None else self._find(key)
        return default if value is None or value is _ABSENT else value

    def count(self, key: Key | None) -> int | None:
        value = self.get(key)
        if key is None or value is None:
            return None
        if isinstance(value, str) and re.fullmatch(r" *\d{1,12} *", value):
            value = int(value)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or value < 1:
            raise self.wrong(key, "a whole number of 1 or more")
        if value > LARGEST_COUNT:
            raise self.wrong(key, f"at most {LARGEST_COUNT:,}")
        return value

    def flag(self, key: Key | None, default: bool = False) -> bool:
        value = self.get(key, default)
        value = _WORDS.get(value.lower(), value) if isinstance(value, str) else value
        if key is not None and value not in (True, False):
            raise self.wrong(key, "true or false")
        return bool(value)

    def is_on(self, *keys: Key) -> bool:
        """Whether any of the keys, of whatever type, holds something other than off or nothing."""
        values = [self.get(key) for key in keys]
        return any(
            _WORDS.get(value.lower(), value.lower() not in ("", "none", "null"))
            if isinstance(value, str)
            else value
            for value in values
        )

    def text(self, key: Key | None) -> str | None:
        value = self.get(key)
        if key is not None and not isinstance(value, str | None):
            raise self.wrong(key, "a name")
        return value or None

    def wrong(self, key: Key, expected: str) -> GpufitError:
        shown = json.dumps(self.get(key), default=str, ensure_ascii=False)[:60]
        message = f"{dotted(key_path(key))} is {shown}; expected {expected}"
        return self.error(key, message, "Correct the value and run again.")

    def error(self, key: Key | None, message: str, hint: str) -> GpufitError:
        line = None if key is None else self.document.line(key_path(key))
        return GpufitError(message, hint, file=self.document.path, line=line)

    def _find(self, key: Key) -> Any:
        value: Any = self.data
        for part in key_path(key):
            if isinstance(value, dict):
                value = value.get(str(part), _ABSENT)
            elif isinstance(value, list) and isinstance(part, int) and part < len(value):
                value = value[part]
            else:
                return _ABSENT
        return value

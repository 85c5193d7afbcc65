"""A config: its documents, the user's hints and the edits so far, with typed access to values."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from gpufit.config.hints import Hints, key_path
from gpufit.config.references import ABSENT, follow, is_deferred
from gpufit.core.errors import EstimateError, GpufitError
from gpufit.core.hardware import Hardware
from gpufit.documents import REMOVE, Document, KeyPath, Tagged, dotted, with_changes
from gpufit.lengths.result import Lengths, UnknownLengthsError
from gpufit.models.card import ModelCard

Key = str | KeyPath
Edits = Mapping[KeyPath, object]
# Edits as a dialect words them. A key of None stands for one that the file cannot have.
Changes = dict[Key | None, object]

# Far above any real batch or length, and low enough that listing divisors is instant.
LARGEST_COUNT = 10**9

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class DeferredError(GpufitError):
    """The value is sound, but the file leaves it to be worked out elsewhere."""


@dataclass(frozen=True)
class Link:
    """A second file, whose content takes the place of the key that names it."""

    key: KeyPath
    document: Document

    def inside(self, key: KeyPath) -> KeyPath:
        """The key within the linked file, or () if it is not in there."""
        return key[len(self.key) :] if key[: len(self.key)] == self.key else ()


@dataclass(frozen=True)
class Config:
    document: Document
    hints: Hints = field(default_factory=Hints)
    edits: Edits = field(default_factory=dict)
    link: Link | None = None
    card: ModelCard | None = None  # once the model has been found
    card_error: EstimateError | None = None  # or why it was not
    lengths: Lengths | None = None  # once the data has been read
    lengths_error: UnknownLengthsError | None = None
    hardware: Hardware = field(default_factory=Hardware)  # some defaults go by the GPU

    @cached_property
    def data(self) -> dict[str, Any]:
        linked = {self.link.key: self.link.document.data} if self.link else {}
        return with_changes(with_changes(self.document.data, linked), self.edits)

    def edited(self, edits: Edits) -> Config:
        return replace(self, edits={**self.edits, **edits})

    def edits_for(self, changes: Changes) -> Edits:
        """Returns the changes that have a key and would change something, each at its origin."""
        return {
            key_path(key) if value is REMOVE else self.origin(key): value
            for key, value in changes.items()
            if key is not None and (self.has(key) if value is REMOVE else self.get(key) != value)
        }

    def home(self, key: KeyPath) -> tuple[Document, KeyPath]:
        """The file that a key is in, and the key within it."""
        if self.link and self.link.inside(key):
            return self.link.document, self.link.inside(key)
        return self.document, key

    def can_write(self, key: KeyPath) -> bool:
        """Whether there is a place for the key. Code takes only the arguments that it has."""
        document, inner = self.home(key)
        return document.parsed.can_write(inner)

    def has(self, *keys: Key) -> bool:
        """Whether any of the keys is written, even with no value."""
        return any(follow(self.data, key_path(key))[1] is not ABSENT for key in keys)

    def origin(self, key: Key) -> KeyPath:
        return follow(self.data, key_path(key))[0]

    def first(self, *keys: Key) -> KeyPath | None:
        """The origin of the first key that has a value, or else of the first that is written."""
        written = [self.origin(key) for key in keys if self.has(key)]
        return next(iter([key for key in written if self.get(key) is not None] + written), None)

    def get(self, key: Key | None, default: Any = None) -> Any:
        value = None if key is None else follow(self.data, key_path(key))[1]
        return default if value is None or value is ABSENT else value

    def is_deferred(self, key: Key | None) -> bool:
        return is_deferred(self.get(key))

    def count(self, key: Key | None) -> int | None:
        value = self.get(key)
        if key is None or value is None:
            return None
        if is_deferred(value):
            message = f"{self._stated(key)}, so the number is worked out outside this file"
            hint = "Write the number in its place, or name another key with --key."
            raise self.deferral(key, message, hint)
        number = _number(value)
        if number is None or number < 1 or number % 1:
            raise self.wrong(key, "a whole number of 1 or more")
        if number > LARGEST_COUNT:
            raise self.wrong(key, f"at most {LARGEST_COUNT:,}")
        return int(number)

    def number(self, key: Key | None, default: float = 0) -> float:
        """For values that only colour the reading: anything but a number gives the default."""
        number = _number(self.get(key))
        return default if number is None else number

    def flag(self, key: Key | None, default: bool = False) -> bool:
        value = default if self.is_deferred(key) else self.get(key, default)
        value = _WORDS.get(value.lower(), value) if isinstance(value, str) else value
        if key is not None and value not in (True, False):
            raise self.wrong(key, "true or false")
        return bool(value)

    def is_flag(self, key: Key) -> bool:
        value = self.get(key)
        return isinstance(value, bool) or (isinstance(value, str) and value.lower() in _WORDS)

    def is_on(self, *keys: Key) -> bool:
        """Whether any of the keys, of whatever type, holds something other than off or nothing."""
        return any(_is_on(self.get(key)) for key in keys)

    def text(self, key: Key | None) -> str | None:
        value = self.get(key)
        if isinstance(value, Tagged):
            return f"{value.tag} {value.value}".strip()
        if key is not None and not isinstance(value, str | None):
            raise self.wrong(key, "a name")
        return value or None

    def names(self, key: Key | None, separator: str = ",") -> tuple[str, ...]:
        value = self.get(key, [])
        items = value if isinstance(value, list) else str(value).split(separator)
        return tuple(str(item).strip() for item in items if str(item).strip())

    def wrong(self, key: Key, expected: str) -> GpufitError:
        message = f"{self._stated(key)}; expected {expected}"
        return self.error(key, message, "Correct the value and run again.")

    def error(self, key: Key | None, message: str, hint: str) -> GpufitError:
        document, inner = self.home(key_path(key or ()))
        file, line = document.place(inner) if inner else (document.path, None)
        return GpufitError(message, hint, file=file, line=line)

    def deferral(self, key: Key | None, message: str, hint: str) -> DeferredError:
        located = self.error(key, message, hint)
        return DeferredError(message, hint, file=located.file, line=located.line)

    def _stated(self, key: Key) -> str:
        value = self.text(key) if isinstance(self.get(key), Tagged) else self.get(key)
        return f"{dotted(self.home(key_path(key))[1])} is {shown_value(value)}"


def shown_value(value: object) -> str:
    """For a message. What a mapping or list holds may be a secret, and is left out."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    shown = json.dumps(value, default=str, ensure_ascii=False)
    return shown if len(shown) <= 80 else f"{shown[:77]}..."


def _number(value: Any) -> float | None:
    """Also from text, since YAML 1.1 reads 1e3 as that and people quote their numbers."""
    if isinstance(value, str) and re.fullmatch(
        r" *-?\d{1,200}(\.\d*)?(e[+-]?\d\d?)? *", value, re.I
    ):
        return float(value)
    return value if type(value) in (int, float) and abs(value) < float("inf") else None


def _is_on(value: Any) -> bool:
    if not isinstance(value, str):
        return bool(value)
    return _WORDS.get(value.lower(), value.lower() not in ("", "none", "null", "0", "0.0"))

"""Merge values as OmegaConf does."""

from __future__ import annotations

import re
from copy import deepcopy
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.documents.expansion import Expansion
from gpufit.documents.hydra.entries import UNSET
from gpufit.documents.tree import MAX_DEPTH, too_deep
from gpufit.documents.values import KeyPath, dotted

ABSENT: Any = object()

_MOST_HOPS = 20  # more than this is a cycle
_REFERENCE = re.compile(r"\$\{\s*(\.*)([\w-]+(?:\.[\w-]+)*)\s*\}")


class Merger:
    """A config that grows as values are merged into it. It shares nothing with them."""

    def __init__(self) -> None:
        self.data: dict[str, Any] = {}
        self._size = Expansion()

    def merge(self, value: Any, package: KeyPath = ()) -> None:
        if len(package) > MAX_DEPTH:
            raise too_deep(None)
        for name in reversed(package):
            value = {name: value}
        self.merged(self.data, self._copy(value), ())

    def merged(self, old: Any, new: Any, key: KeyPath) -> Any:
        """Returns what is at `key` once `new` is merged into `old`, which may be changed."""
        if isinstance(old, dict) and isinstance(new, dict):
            for name, value in new.items():
                inner = (*key, name)
                is_new = name not in old
                old[name] = value if is_new else self.merged(self._written_out(inner), value, inner)
            return old
        if {type(old), type(new)} == {dict, list}:
            raise GpufitError(
                f"Hydra cannot merge a list with a mapping at {dotted(key) or 'the top'}",
                "Give the key the same kind of value everywhere.",
            )
        return old if new == UNSET else new

    def resolved(self, key: KeyPath) -> Any:
        """Returns the value at a key, following references such as `${model.encoder}`."""
        value, at = self.data, key[:0]
        parts = list(key)
        for _ in range(_MOST_HOPS):
            while parts and not _is_reference(value):
                value, at = child(value, parts[0]), (*at, parts.pop(0))
            reference = _is_reference(value)
            if not reference:
                return value
            start = at[: -len(reference[1])] if reference[1] else ()
            value, at, parts = self.data, (), [*start, *reference[2].split("."), *parts]
        return ABSENT

    def _written_out(self, key: KeyPath) -> Any:
        """A reference to a mapping or a list becomes a copy of it when anything is merged in."""
        value = value_at(self.data, key)
        target = self.resolved(key) if _is_reference(value) else None
        if not isinstance(target, dict | list):
            return value
        if len(key) + _height(target) > MAX_DEPTH:
            raise too_deep(None)
        copy = value_at(self.data, key[:-1])[key[-1]] = self._copy(target)
        return copy

    def _copy(self, value: Any) -> Any:
        self._size.add(value)
        if self._size.excess:
            hint = "Use fewer or smaller ones, and look for files that list each other."
            raise GpufitError(f"the configs compose to {self._size.excess}", hint)
        return deepcopy(value)


def child(container: Any, part: str | int) -> Any:
    if isinstance(container, dict):
        return container.get(str(part), ABSENT)
    if isinstance(container, list) and str(part).isdecimal() and int(part) < len(container):
        return container[int(part)]
    return ABSENT


def value_at(data: Any, key: KeyPath) -> Any:
    """Returns the value as it is written, or ABSENT."""
    for part in key:
        data = child(data, part)
    return data


def _is_reference(value: object) -> re.Match[str] | None:
    return _REFERENCE.fullmatch(value) if isinstance(value, str) else None


def _height(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_height, value.values() if isinstance(value, dict) else value), default=0)

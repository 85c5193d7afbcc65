"""Apply the command line's overrides of values to a composed config."""

from __future__ import annotations

from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.documents.hydra.entries import UNSET
from gpufit.documents.hydra.grammar import Override
from gpufit.documents.hydra.merging import ABSENT, Merger, child, value_at
from gpufit.documents.tree import MAX_DEPTH, too_deep
from gpufit.documents.values import KeyPath, dotted


def apply_override(merger: Merger, override: Override, is_complete: bool) -> KeyPath:
    """Returns the key that was changed. Unless `is_complete`, any key may exist unseen."""
    key = _key_of(merger.data, override.name)
    is_strict = is_complete and key[0] != "hydra"
    old = merger.resolved(key)
    is_set = old is not ABSENT and old is not None and old != UNSET
    if override.package is not None:
        if is_strict:
            raise GpufitError(f"Hydra has no config group {override.name}", "Check its spelling.")
    elif override.sign == "~":
        if is_strict and (not is_set or override.value not in (None, old)):
            message = f"Hydra cannot delete {override.name}, as the config has no such value"
            raise GpufitError(message, "Check its spelling, or remove this override.")
        if value_at(merger.data, key) is not ABSENT:
            del value_at(merger.data, key[:-1])[key[-1]]
    else:
        if override.sign == "+" and is_set and not isinstance(override.value, dict | list):
            message = f"Hydra cannot add {override.name}, as the config has it already"
            raise GpufitError(message, f"Write {override.name}= or ++{override.name}= instead.")
        if is_strict and not override.sign:
            _require(merger.data, key, override.value)
        _assign(merger, key, override.value)
    return key


def _key_of(data: Any, name: str) -> KeyPath:
    key: KeyPath = ()
    if name.count(".") > MAX_DEPTH:
        raise too_deep(None)
    for part in name.split("."):
        key = (*key, int(part) if isinstance(data, list) and part.isdecimal() else part)
        data = child(data, part)
    return key


def _require(data: Any, key: KeyPath, value: object) -> None:
    """Without a `+`, an override may not bring in a key."""
    old = value_at(data, key)
    if old is ABSENT:
        raise GpufitError(
            f"Hydra cannot override {dotted(key)}, as the config has no such key",
            f"Check its spelling. To add the key, write +{dotted(key)}=.",
        )
    if isinstance(old, dict) and isinstance(value, dict):
        for name, inner in value.items():
            _require(data, (*key, name), inner)


def _assign(merger: Merger, key: KeyPath, value: object) -> None:
    parent: Any = merger.data
    for depth, part in enumerate(key, start=1):
        old = child(parent, part)
        if isinstance(parent, list) and old is ABSENT:
            message = f"Hydra cannot set {dotted(key)}, as the list has no item {part}"
            raise GpufitError(message, "Give the whole list instead.")
        if depth == len(key):
            merges = isinstance(old, dict | list) and isinstance(value, dict | list)
            parent[part] = merger.merged(old, value, key) if merges else value
        elif not isinstance(old, dict | list):
            parent[part] = {}
        parent = parent[part]

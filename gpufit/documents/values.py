"""Plain data: paths into it, changes to it, and how two versions of it differ."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

from gpufit.core.errors import GpufitError

KeyPath = tuple[str | int, ...]
"""The way to a value: a str is a mapping's key, an int a list's index."""


class _Action(enum.Enum):
    REMOVE = "remove"


REMOVE: Final = _Action.REMOVE
"""In place of a new value: delete the key."""


@dataclass(frozen=True)
class Tagged:
    """A YAML scalar with a custom tag, such as `!ref <seed>`. It is never evaluated."""

    tag: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.tag} {self.value}".rstrip()


@dataclass(frozen=True)
class Computed(Tagged):
    """A value that only running the code could give, as in `Computed(value="$(nproc)")`."""

    tag: str = ""

    def __str__(self) -> str:
        return self.value


def dotted(key: KeyPath) -> str:
    return ".".join(str(part) for part in key)


def with_changes(data: Mapping[str, Any], changes: Mapping[KeyPath, object]) -> dict[str, Any]:
    """Apply the changes in order. `data` is left alone, and shares what did not change."""
    changed = dict(data)
    for key, value in changes.items():
        changed = _changed(changed, key, 0, _plain(value))
    return changed


def merged_over(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """The values of both. Those of `upper` win, key by key and at any depth."""
    merged = dict(lower)
    for name, value in upper.items():
        is_block = isinstance(value, dict) and isinstance(lower.get(name), dict)
        merged[name] = merged_over(lower[name], value) if is_block else value
    return merged


def nested(values: Iterable[tuple[KeyPath, object]]) -> dict[str, Any]:
    """The data that has these values at these keys. A later one replaces whatever is in its way."""
    data: dict[str, Any] = {}
    for key, value in values:
        block = data
        for name in map(str, key[:-1]):
            inner = block.get(name)
            block[name] = block = dict(inner) if isinstance(inner, dict) else {}
        block[str(key[-1])] = value
    return data


def holds(data: object, key: KeyPath) -> bool:
    """Whether the key is written in the data, with no reference followed."""
    for part in key:
        if isinstance(data, dict):
            data = data.get(part, REMOVE)
        elif isinstance(data, list) and isinstance(part, int) and part < len(data):
            data = data[part]
        else:
            return False
    return data is not REMOVE


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


def _changed(parent: Any, key: KeyPath, depth: int, value: object) -> Any:
    if depth == len(key):
        return value
    part = key[depth]
    if isinstance(part, int):
        suitable = isinstance(parent, list)
        present = suitable and 0 <= part < len(parent)
    else:
        suitable = parent is None or isinstance(parent, dict)
        present = isinstance(parent, dict) and part in parent
    if not present and value is REMOVE:
        return parent
    if not suitable or (isinstance(part, int) and not present):
        cause = f"has no item {part}" if isinstance(part, int) else "is not a mapping"
        raise GpufitError(
            f"cannot set {dotted(key)}, because {dotted(key[:depth]) or 'the file'} {cause}",
            "Check the key's path, or make this change by hand.",
        )
    copy: Any = {} if parent is None else parent.copy()
    child = _changed(copy[part] if present else None, key, depth + 1, value)
    if child is REMOVE:
        del copy[part]
    else:
        copy[part] = child
    return copy


def differences(old: object, new: object, key: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    """The smallest changes that lead from `old` towards `new`, in the order of `old`.

    Types count (1 is neither True nor 1.0), NaN equals itself, and the order of keys is ignored.
    """
    if old is new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in [name for name in old if name in new]:
            yield from differences(old[name], new[name], (*key, name))
        # Adding before removing keeps a mapping from passing through an empty state.
        yield from (((*key, name), new[name]) for name in new if name not in old)
        yield from (((*key, name), REMOVE) for name in old if name not in new)
    elif isinstance(old, list) and isinstance(new, list) and len(old) > len(new):
        unlike = (index for index, item in enumerate(new) if any(differences(old[index], item)))
        first = next(unlike, len(new))
        yield from [((*key, first), REMOVE)] * (len(old) - len(new))
    elif isinstance(old, list) and isinstance(new, list):
        for index, item in enumerate(old):
            yield from differences(item, new[index], (*key, index))
        yield from (((*key, index), new[index]) for index in range(len(old), len(new)))
    elif type(old) is not type(new) or (old != new and (old == old or new == new)):
        yield key, new

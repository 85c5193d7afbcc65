"""Values with their positions in the text: what every reader builds and every editor uses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.documents.text import line_number
from gpufit.documents.values import KeyPath

MAX_DEPTH = 100
MAX_DIGITS = 300  # so that every whole number can be printed, and made a float

_TOO_LARGE = 10**MAX_DIGITS


@dataclass(eq=False, repr=False)
class Node:
    """A value, and the span of its own text (in YAML: after any anchor and tag)."""

    start: int
    end: int
    value: Any
    bracketed: bool = False
    entries: list[Entry] = field(default_factory=list)
    """The items as written, with duplicate keys and YAML's `<<`."""
    children: dict[str | int, Entry] = field(default_factory=dict)
    """The items in effect: the last of duplicates, and those that `<<` brings in."""
    tag: tuple[int, int] | None = None
    """The span of a YAML tag and the blanks after it."""
    target: Node | None = None
    """What a YAML alias stands for."""
    aliased: bool = False
    """Whether a YAML alias stands for this."""

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.children[entry.key] = entry

    def find(self, key: KeyPath) -> Entry | None:
        entry, node = None, self
        for part in key:
            entry = node.children.get(part)
            if entry is None:
                return None
            node = entry.node
        return entry

    def overridden(self, key: KeyPath) -> Entry | None:
        """An earlier entry for this key, in its own mapping or in a duplicate of one around it."""
        winner = self.children.get(key[0]) if key else None
        if winner is None:
            return None
        twins = [entry for entry in (self.target or self).entries if entry.key == key[0]]
        for twin in reversed(twins[:-1]):
            if found := twin.node.find(key[1:]) if key[1:] else twin:
                return found
        return winner.node.overridden(key[1:])

    def walk(self) -> Iterator[Node]:
        """This node and all that are written inside it."""
        yield self
        for entry in self.entries:
            yield from entry.node.walk()


@dataclass(eq=False, repr=False)
class Entry:
    """One item of a mapping or list. `start` to `key_end` spans its key or its dash, if any."""

    key: str | int
    start: int
    key_end: int
    node: Node


def scalar_node(text: str, start: int, end: int, value: object) -> Node:
    if isinstance(value, int) and abs(value) >= _TOO_LARGE:
        raise too_many_digits(line_number(text, start))
    return Node(start, end, value)


def too_many_digits(line: int | None) -> GpufitError:
    return GpufitError(
        f"a number has more than {MAX_DIGITS} digits", "Correct it, or put it in quotes.", line=line
    )


class InvalidSyntaxError(GpufitError):
    """The parser that was tried cannot read the text."""


def syntax_error(language: str, cause: str, line: int | None) -> InvalidSyntaxError:
    return InvalidSyntaxError(
        f"the file is not valid {language}: {cause}",
        "Correct this line, or the one before it, and try again.",
        line=line,
    )


def check_depth(depth: int, text: str, at: int) -> None:
    if depth > MAX_DEPTH:
        raise too_deep(line_number(text, at))


def too_deep(line: int | None) -> GpufitError:
    return GpufitError(
        f"values are nested more than {MAX_DEPTH} levels deep",
        "Check that this is the training config.",
        line=line,
    )


def no_settings() -> GpufitError:
    return GpufitError(
        "the file is empty or holds only comments", "Give the file that has the training settings."
    )

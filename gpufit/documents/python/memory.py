"""Writes to variables and records, kept in a journal so that a branch can be taken back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpufit.documents.python.values import (
    REST,
    Record,
    Table,
    Unknown,
    Value,
    clock,
    merged,
    unknown,
)


class Write(NamedTuple):
    table: Table
    key: object
    old: Value | None
    new: Value


class Mark(NamedTuple):
    length: int  # of the journal
    time: int


Outcome = dict[tuple[int, object], Write]
"""The last write to each place."""


class Memory:
    def __init__(self) -> None:
        self._journal: list[Write] = []

    def write(self, table: Table, key: object, value: Value) -> None:
        self._journal.append(Write(table, key, table.get(key), value))
        table[key] = value

    def forget(self, record: Record, cause: Value) -> None:
        """Anything may have been written to the record."""
        for key, value in record.flattened().items():
            if value.is_scalar or isinstance(value.content, Record):
                self.write(record.entries, key, unknown(inputs=[value, cause]))
        self.write(record.entries, REST, cause)

    def mark(self) -> Mark:
        return Mark(len(self._journal), next(clock))

    def take_back(self, mark: Mark) -> Outcome:
        """Undoes the writes since the mark, except to tables that are younger than it."""
        outcome: Outcome = {}
        writes = list(self._since(mark))
        for write in reversed(writes):
            if write.old is None:
                del write.table[write.key]
            else:
                write.table[write.key] = write.old
        for write in writes:
            outcome[id(write.table), write.key] = write
        del self._journal[mark.length :]
        return outcome

    def join(self, outcomes: Sequence[Outcome], concerns: Callable[[Table], bool]) -> None:
        """Writes what holds after any one of these has happened, to the tables it concerns."""
        places = {p: w for outcome in outcomes for p, w in outcome.items() if concerns(w.table)}
        for place, (table, key, _, _) in places.items():
            values = [done[place].new if place in done else table.get(key) for done in outcomes]
            self.write(table, key, _any_of(table, values))

    def blur(self, mark: Mark) -> bool:
        """Lets each place hold any of the values that it has held since the mark.

        Returns whether something that was known at the mark is no longer known.
        """
        histories: dict[tuple[int, object], list[Write]] = {}
        for write in self._since(mark):
            histories.setdefault((id(write.table), write.key), []).append(write)
        has_lost = False
        for writes in histories.values():
            table, key, old, _ = writes[0]
            value = _any_of(table, [old, *(write.new for write in writes)])
            self.write(table, key, value)
            was_known = old is not None and not isinstance(old.content, Unknown)
            has_lost |= was_known and isinstance(value.content, Unknown)
        return has_lost

    def _since(self, mark: Mark) -> Iterator[Write]:
        return (write for write in self._journal[mark.length :] if write.table.born < mark.time)


def _any_of(table: Table, values: Sequence[Value | None]) -> Value:
    present = [value for value in values if value]
    if len(present) < len(values) and not table.of_variables:
        return unknown(inputs=present)
    return merged(present)

"""Put several edited versions of one text together, so that one parse can check them all."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable


def merged(text: str, versions: Iterable[str]) -> tuple[str, int]:
    """The text with each version's change, less those that touch an earlier one, and how many."""
    splices: list[tuple[int, int, str]] = []
    for version in versions:
        start, end = _changed_span(text, version)
        if all(end < taken[0] or taken[1] < start for taken in splices):
            splices.append((start, end, version[start : end + len(version) - len(text)]))
    pieces, at = [], 0
    for start, end, new in sorted(splices):
        pieces += [text[at:start], new]
        at = end
    return "".join(pieces) + text[at:], len(splices)


def _changed_span(old: str, new: str) -> tuple[int, int]:
    """Where the text repeats itself, the span covers every place that the change could be in."""
    shorter = min(len(old), len(new))
    lengths = range(1, shorter + 1)
    head = bisect_left(lengths, True, key=lambda n: not new.startswith(old[:n]))
    tail = bisect_left(lengths, True, key=lambda n: not new.endswith(old[-n:]))
    return min(head, shorter - tail), len(old) - min(tail, shorter - head)

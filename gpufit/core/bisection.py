from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence


def largest(ascending: Sequence[int], works: Callable[[int], object]) -> int | None:
    """Returns the largest value that works, by bisection.

    The top is tried first: a file's own batch, which needs no accumulation, can fit where a
    smaller one does not.
    """
    if ascending and works(ascending[-1]):
        return ascending[-1]
    failing = bisect_left(ascending[:-1], True, key=lambda value: not works(value))
    return ascending[failing - 1] if failing else None

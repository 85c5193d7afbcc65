"""Which batch size to try next. Nothing here runs anything."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import ceil, inf

from gpufit.core.results import Ending
from gpufit.measure.options import SearchOptions
from gpufit.measure.trial import Measurement

# The first size without a prediction. Batch 1 is no guide to the others: torch skips copies there.
FIRST_SIZE = 2
# How far below a failure to look first, where no line says better: a prediction's usual error.
FIRST_RETREAT = 0.05
# Cross-entropy's backward holds two more tensors of the size of the one that forward saved.
BACKWARD_OVER_FORWARD = 3
# The most by which one trial may multiply the batch, however flat the line: the host has to load
# that batch before the device can refuse it.
LONGEST_LEAP = 16


@dataclass
class Search:
    """Find the largest of `sizes` that passes. `attempt` gives "ok" or "oom", or raises."""

    sizes: Sequence[int]
    attempt: Callable[[int], Measurement]
    cap: int
    options: SearchOptions
    prediction: int | None = None
    passed: dict[int, Measurement] = field(default_factory=dict)
    failed: list[int] = field(default_factory=list)

    @property
    def best(self) -> int | None:
        return max(self.passed, default=None)

    def run(self) -> Ending:
        guided = self.options.mode == "guided"
        wish: float = self.options.start or (self.prediction if guided else None) or FIRST_SIZE
        for _ in range(self.options.max_trials):
            size = self._untried_near(wish)
            measurement = self.attempt(size)
            if measurement.ok:
                self.passed[size] = measurement
            else:
                self.failed.append(size)
            if ending := self._ending():
                return ending
            wish = self._guided() if guided else self._blind()
        return "max-trials"

    def _ending(self) -> Ending | None:
        if self.best is None:
            return "nothing-fits" if min(self.failed) == self.sizes[0] else None
        if not self.failed:
            return "limit" if self.best == self.sizes[-1] else None
        failure = min(self.failed)
        adjacent = self.sizes[bisect_right(self.sizes, self.best)] == failure
        close = failure - self.best <= self.options.threshold * failure
        doubled = self.options.mode == "power" and failure <= 2 * self.best + 1
        return "bracketed" if adjacent or close or doubled else None

    def _untried_near(self, wish: float) -> int:
        """The largest size up to the wish that lies between the best pass and the least failure."""
        lowest = bisect_right(self.sizes, self.best or 0)
        highest = bisect_right(self.sizes, min(self.failed, default=self.sizes[-1] + 1) - 1) - 1
        return self.sizes[min(max(bisect_right(self.sizes, wish) - 1, lowest), highest)]

    def _blind(self) -> float:
        """Double or halve until there is a pass and a failure, and then bisect."""
        if self.best is None:
            return min(self.failed) / 2
        return (self.best + min(self.failed)) / 2 if self.failed else 2 * self.best

    def _guided(self) -> float:
        if self.best is None:
            return self._retreat()
        estimate = min(self._estimate(sorted(self.passed)[-2:]), LONGEST_LEAP * self.best)
        if self.failed and estimate >= min(self.failed):  # the line has been shown wrong
            return max(self._retreat(), self._blind())
        # Where a failure just beyond the estimate would end the search, go for that failure.
        closing = max(self.best / (1 - self.options.threshold), self.best + 1)
        return estimate if int(estimate) >= int(closing) else closing

    def _retreat(self) -> float:
        """Back from the least failure: just enough to end the search, then ever further."""
        if not (self.options.start or self.prediction or self.passed):
            return self._blind()
        share = max(self.options.threshold, FIRST_RETREAT) * 3 ** (len(self.failed) - 1)
        return ceil(min(self.failed) * (1 - min(share, 0.75)))

    def _estimate(self, sizes: list[int]) -> float:
        """Where the line through the last two passes meets the cap.

        At small batches the gradients set the peak, so that it is flat and its line overshoots.
        Then, and after one pass, lines from the fixed memory are the better guide.
        """
        size, last, first = sizes[-1], self.passed[sizes[-1]], self.passed[sizes[0]]
        cautious = self._crossing(0, last.fixed, size, last.early or last.passes)
        if last.forward > last.fixed:
            by_forward = self._crossing(0, last.fixed, size, last.forward)
            cautious = max(cautious, by_forward / BACKWARD_OVER_FORWARD)
        if len(sizes) == 1:
            return cautious
        bold = min(
            self._crossing(sizes[0], first.early, size, last.early),
            self._crossing(sizes[0], first.passes, size, last.passes),
        )
        is_flat = last.early - first.early < last.forward - first.forward
        return min(bold, max(cautious, 2 * size)) if is_flat else bold

    def _crossing(self, low: int, at_low: int, high: int, at_high: int) -> float:
        if at_high <= at_low:
            return inf
        return high + (self.cap - at_high) * (high - low) / (at_high - at_low)

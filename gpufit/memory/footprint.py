"""What a traced run needs of a GPU."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from gpufit.memory.allocator import Peaks, highest_failure, replay, smallest_capacity
from gpufit.memory.trace import Trace
from gpufit.units import MIB


@dataclass(frozen=True)
class Margin:
    """Room for what a trace cannot see. docs/estimate.md gives the reasons for the sizes."""

    share: float
    fixed_bytes: int

    def on(self, capacity: int) -> int:
        return int(capacity * self.share) + self.fixed_bytes


TRACED_MARGIN = Margin(0.05, 64 * MIB)
STAND_IN_MARGIN = Margin(0.15, 64 * MIB)


@dataclass
class Footprint:
    """The worst of a run's traces. Replays take time, so each figure waits until it is needed."""

    traces: list[Trace]
    context_bytes: int
    margin: Margin

    def fits(self, budget_bytes: int) -> bool:
        """Whether `required_bytes` is within the budget, settled by its bounds where possible."""
        if self._with_overheads(max(trace.peak_bytes() for trace in self.traces)) > budget_bytes:
            return False
        if self._with_overheads(self.reserved_bytes) <= budget_bytes:
            return True
        return self.required_bytes <= budget_bytes

    @property
    def batch_norm(self) -> bool:
        return self.traces[0].batch_norm

    @property
    def allocated_bytes(self) -> int:
        return max(peaks.allocated for _, peaks in self._replays)

    @property
    def reserved_bytes(self) -> int:
        return max(peaks.reserved for _, peaks in self._replays)

    @property
    def required_bytes(self) -> int:
        return self._with_overheads(self._capacity)

    def breakdown(self) -> dict[str, int]:
        """Bytes by purpose at the allocated peak, then the overheads. They sum to the required."""
        trace, peaks = max(self._replays, key=lambda pair: pair[1].allocated)
        alive: Counter[str] = Counter()
        for event in trace.events[: peaks.position + 1]:
            block = event if event >= 0 else ~event
            alive[trace.categories[block]] += trace.sizes[block] * (1 if event >= 0 else -1)
        return {
            "weights": alive["weights"],
            "gradients": alive["gradients"],
            "optimizer": alive["optimizer"] + self.traces[0].paged_bytes,
            "activations": alive["activations"] + alive["inputs"],
            "logits": alive["logits"],
            "workspace": alive["workspace"],
            "fragmentation": self._capacity - alive.total(),
            "context": self.context_bytes,
            "margin": self.margin.on(self._capacity),
        }

    @cached_property
    def _replays(self) -> list[tuple[Trace, Peaks]]:
        return [(trace, peaks) for trace in self.traces if (peaks := replay(trace))]

    @cached_property
    def _capacity(self) -> int:
        """Every capacity from this one and its margin upwards is enough."""
        smallest = max(smallest_capacity(trace, peaks) for trace, peaks in self._replays)
        floor = smallest + self.margin.on(smallest)
        failures = [highest_failure(trace, peaks, floor) for trace, peaks in self._replays]
        return max((failure + 1 for failure in failures if failure), default=smallest)

    def _with_overheads(self, capacity: int) -> int:
        outside = self.context_bytes + self.traces[0].paged_bytes
        return capacity + self.margin.on(capacity) + outside

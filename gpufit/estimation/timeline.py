"""Memory over one training step and the evaluation after it, for a chart."""

from __future__ import annotations

from dataclasses import dataclass

from gpufit.estimation.footprint import Footprint
from gpufit.estimation.trace import Trace

MOMENTS = 300

# The steadiest first, so that they lie flat at the bottom of a stack.
_PARTS = ("weights", "optimizer", "gradients", "activations", "logits", "workspace")


@dataclass(frozen=True)
class Timeline:
    """Bytes by purpose at evenly spread moments. At the peak they sum to what is required."""

    parts: dict[str, list[int]]
    training_share: float


def timeline(footprint: Footprint) -> Timeline:
    trace = max(footprint.traces, key=Trace.peak_bytes)
    events = len(trace.events) - trace.last_step
    alive = dict.fromkeys(_PARTS, 0) | {"optimizer": trace.paged_bytes}
    fullest: dict[int, dict[str, int]] = {}  # of the events in each moment, so no peak is lost
    for position, event in enumerate(trace.events, -trace.last_step):
        block = max(event, ~event)
        part = "activations" if trace.categories[block] == "inputs" else trace.categories[block]
        alive[part] += trace.sizes[block] if event >= 0 else -trace.sizes[block]
        moment = position * MOMENTS // events
        if position >= 0 and sum(alive.values()) >= sum(fullest.get(moment, {}).values()):
            fullest[moment] = alive.copy()
    overhead = footprint.required_bytes - trace.peak_bytes() - trace.paged_bytes
    parts = {part: [sizes[part] for sizes in fullest.values()] for part in _PARTS}
    training = (trace.evaluation or len(trace.events)) - trace.last_step
    return Timeline({"overhead": [overhead] * len(fullest), **parts}, training / events)

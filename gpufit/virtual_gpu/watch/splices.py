"""Make the trace that is judged from the one that was recorded."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate

from gpufit.estimation.trace import Trace, passing


def after_recovery(trace: Trace, failure: int, first_step: int) -> Trace:
    """Without the attempts that ran out of memory: from when least was alive after the last."""
    sizes, events = trace.sizes, trace.events
    changes = (
        sizes[event] if event >= 0 else -sizes[~event] for event in events[failure:first_step]
    )
    alive = list(accumulate(changes, initial=0))
    start = failure + alive.index(min(alive))
    before = set(events[:start])
    survivors = [event for event in events[:start] if ~event not in before]
    shift = start - len(survivors)
    return replace(
        trace,
        events=survivors + events[start:],
        last_step=max(trace.last_step - shift, 0),
        evaluation=trace.evaluation and trace.evaluation - shift,
        evaluation_end=trace.evaluation_end and trace.evaluation_end - shift,
    )


def with_evaluation(trace: Trace, events: list[int]) -> Trace:
    """Followed by what came and went in an earlier evaluation, which met no optimizer state."""
    start = trace.evaluation or len(trace.events)
    return replace(trace, events=trace.events + passing(events), evaluation=start)


def compact(trace: Trace) -> Trace:
    """With no block that the events do not name."""
    blocks = sorted({event for event in trace.events if event >= 0})
    numbers = {block: number for number, block in enumerate(blocks)}
    return replace(
        trace,
        sizes=[trace.sizes[block] for block in blocks],
        categories=[trace.categories[block] for block in blocks],
        events=[numbers[event] if event >= 0 else ~numbers[~event] for event in trace.events],
    )

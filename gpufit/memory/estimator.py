"""Estimate runs from as few traces as possible."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from gpufit.memory.footprint import STAND_IN_MARGIN, TRACED_MARGIN, Figures, Footprint
from gpufit.memory.trace import TRACED_MICRO_BATCHES, Kernels, Request, Trace, at_batch
from gpufit.run import Run

# Replayed after the two that are traced. docs/estimate.md says what still later steps add.
FURTHER_STEPS = 2


class Estimator:
    """Remembers the traces of one model's runs, whichever GPU they were first taken for."""

    def __init__(
        self,
        take: Callable[[Request], Trace],
        figures: Callable[[Run, Kernels], Figures] = lambda *_: {},
    ) -> None:
        self._take, self._figures = take, figures
        self._taken: dict[Request, dict[int, Trace]] = defaultdict(dict)
        self._footprints: dict[tuple[Run, Kernels], Footprint] = {}

    def footprint(self, run: Run, kernels: Kernels, context_bytes: int) -> Footprint:
        key = (run, kernels)
        if key not in self._footprints:
            # A padding mask changes the attention kernel, for better or worse.
            paddings = [False, True] if run.padded is None else [run.padded]
            sources: list[Callable[[], Trace]] = [
                cache(partial(self._whole, replace(run, padded=p), kernels)) for p in paddings
            ]
            margin = STAND_IN_MARGIN if run.stand_in else TRACED_MARGIN
            self._footprints[key] = Footprint(
                sources, context_bytes, margin, self._figures(run, kernels)
            )
        return replace(self._footprints[key], context_bytes=context_bytes)

    def _whole(self, run: Run, kernels: Kernels) -> Trace:
        """Training and then evaluation, each asked for without the settings that it ignores."""
        traced = min(run.accumulation, TRACED_MICRO_BATCHES)
        training = replace(run, accumulation=traced, eval_batch=None)
        trace = self._stage(Request(training, "train", kernels)).continued(FURTHER_STEPS)
        if run.loop.prefetches and run.accumulation > traced and trace.input_bytes:
            waiting = (run.accumulation - traced) * trace.input_bytes
            trace = Trace([waiting], ["inputs"], [0]).then(trace)
        if run.eval_batch is None:
            return trace
        evaluation = replace(
            training,
            micro_batch=run.eval_batch,
            accumulation=1,
            checkpointing=False,
            optimizer="sgd",
        )
        whole = trace.then(self._stage(Request(evaluation, "eval", kernels)))
        return replace(whole, evaluation=len(trace.events))

    def _stage(self, request: Request) -> Trace:
        batch = request.run.micro_batch
        taken = self._taken[replace(request, run=replace(request.run, micro_batch=0))]
        if batch not in taken:
            if request.run.linear_in_batch and (derived := at_batch(batch, taken)):
                return derived
            taken[batch] = self._take(request)
        return taken[batch]

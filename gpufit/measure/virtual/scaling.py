"""What a run at one batch size says about a run at another."""

from __future__ import annotations

from dataclasses import replace

from gpufit.estimation.trace import Trace, passing

_GROWS_WITH_THE_BATCH = ("activations", "logits", "inputs", "workspace")


def scaled(trace: Trace, training: float, evaluation: float, *, gradients: bool = True) -> Trace:
    """Returns the trace with each stage's activations multiplied by that stage's factor.

    Some of them are fixed in truth, so with factors up to 1 it needs no more than the real run.
    """
    least, factors = min(training, evaluation), {}
    if trace.evaluation is not None and trace.evaluation > trace.last_step:
        evaluating = trace.events[trace.evaluation : trace.evaluation_end]
        factors = dict.fromkeys(passing(evaluating), evaluation)
        factors |= dict.fromkeys(last_step_of(trace), training)
    sizes = [
        max(int(size * factors.get(block, least)), 1) if use in _GROWS_WITH_THE_BATCH else size
        for block, (size, use) in enumerate(zip(trace.sizes, trace.categories, strict=True))
    ]
    if not gradients:
        sizes = [1 if u == "gradients" else s for s, u in zip(sizes, trace.categories, strict=True)]
    return replace(trace, sizes=sizes)


def last_step_of(trace: Trace) -> list[int]:
    """Returns the blocks that the last step allocates and frees. Others may be an evaluation's."""
    end = trace.evaluation if (trace.evaluation or 0) > trace.last_step else None
    return [event for event in passing(trace.events[trace.last_step : end]) if event >= 0]


def with_waiting_inputs(trace: Trace, micro_batches: int) -> Trace:
    """Returns the trace with so many more micro-batches on the GPU from start to end."""
    if not trace.input_bytes:
        return trace
    return replace(
        trace,
        sizes=[*trace.sizes, micro_batches * trace.input_bytes],
        categories=[*trace.categories, "inputs"],
        events=[len(trace.sizes), *trace.events],
        last_step=trace.last_step + 1,
        evaluation=trace.evaluation and trace.evaluation + 1,
        evaluation_end=trace.evaluation_end and trace.evaluation_end + 1,
    )

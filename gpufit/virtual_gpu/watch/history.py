"""What the program has done so far."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from gpufit.estimation.estimator import FURTHER_STEPS
from gpufit.estimation.trace import Trace
from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.device.meter import meter
from gpufit.virtual_gpu.watch import splices
from gpufit.virtual_gpu.watch.evaluation import Evaluation
from gpufit.virtual_gpu.watch.steps import Steps
from gpufit.virtual_gpu.watch.variation import Variation


class History:
    def __init__(self) -> None:
        self.steps = Steps()
        self.variation = Variation()
        self.out_of_memory_errors = 0
        self.batch_norm = False
        self.training: Trace | None = None  # as it was when the steps were done
        self.evaluation: Evaluation | None = None  # the latest
        self.most_inputs = 0  # bytes of a step's inputs that were on the GPU before a backward pass
        self._restart: int | None = None  # in the events
        self._steps_in_training = 0
        self._peak = 0
        self._has_grown = False  # while an evaluation was awaited

    def start_again(self) -> None:
        """What came before was an attempt that the program has given up."""
        self.steps.start_again()
        self.variation.start_again()
        self.evaluation, self._restart = None, len(meter.events)

    def note_model(self, model: torch.nn.Module) -> None:
        for module in model.modules():
            self.batch_norm |= isinstance(module, _BatchNorm)
            for owner in (module, vars(module).get("config")):
                if isinstance(getattr(owner, "layerdrop", None), float) and owner.layerdrop:  # type: ignore[union-attr]
                    owner.layerdrop = 0.0  # type: ignore[union-attr]
                    channel.assume("Layers that are dropped at random were all kept.")

    def note_inputs(self) -> None:
        """Called before a backward pass."""
        if len(self.steps) == 1 and self.steps.passes == self.steps.ends[0].passes:
            self.most_inputs = self._inputs_since(self.steps.ends[0].position)

    def note_evaluation(self, evaluation: Evaluation) -> None:
        evaluation.end = len(meter.events)
        self.evaluation = evaluation

    def end_training(self) -> None:
        self.training = self._recorded()
        self._steps_in_training = len(self.steps)
        self._peak = meter.peak_since(self._restart or 0)

    def condense_waiting(self) -> tuple[int, int]:
        """Called after a step that only waits for an evaluation, to keep the trace short.

        Returns how many such steps there have been, and how many tensors they made.
        """
        assert self.training
        ends = self.steps.ends
        since = max(ends[-2].position if len(ends) > 1 else 0, len(self.training.events))
        if meter.peak_since(since) > self._peak:
            self._peak, self._has_grown = meter.peak_since(since), True
        elif not self.evaluation or self.evaluation.end <= since:
            meter.condense(since)
            ends[-1] = ends[-1]._replace(position=len(meter.events))
        return len(ends) - self._steps_in_training, len(meter.sizes) - len(self.training.sizes)

    @property
    def input_bytes(self) -> int:
        """Of one micro-batch."""
        if len(self.steps) < 2:
            return 0
        first, second = self.steps.ends[:2]
        total = self._inputs_since(first.position, second.position)
        return total // max(second.passes - first.passes, 1)

    @property
    def evaluated_only_at_first(self) -> bool:
        ends = self.steps.ends
        return bool(self.evaluation and ends and self.evaluation.start < ends[0].position)

    def trace(self) -> Trace:
        """The trace to judge the program by."""
        evaluation, training = self.evaluation, self.training
        is_late = evaluation and training and evaluation.start >= len(training.events)
        if training and not is_late and not self._has_grown:
            trace = replace(training, categories=meter.categories.copy()).continued(FURTHER_STEPS)
        else:
            trace = replace(self._recorded(), evaluation=evaluation.start if is_late else None)  # type: ignore[union-attr]
        if evaluation and self.evaluated_only_at_first:
            trace = splices.with_evaluation(trace, meter.events[evaluation.start : evaluation.end])
        if self._restart is not None and self.steps:
            trace = splices.after_recovery(trace, self._restart, self.steps.ends[0].position)
        return replace(
            splices.compact(trace),
            input_bytes=self.input_bytes,
            paged_bytes=channel.paged_bytes,
            batch_norm=self.batch_norm,
        )

    def _recorded(self) -> Trace:
        ends = self.steps.ends[: self._steps_in_training or None]
        return replace(meter.trace(), last_step=ends[-2].position if len(ends) > 1 else 0)

    def _inputs_since(self, start: int, end: int | None = None) -> int:
        blocks = (event for event in meter.events[start:end] if event >= 0)
        return sum(meter.sizes[block] for block in blocks if meter.categories[block] == "inputs")

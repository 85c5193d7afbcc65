"""How far a program may go on once its steps are done."""

from __future__ import annotations

import time

from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.device.meter import meter
from gpufit.virtual_gpu.watch.history import History

# Towards an evaluation: at least so many steps, and then until so many tensors have been made.
LEAST_STEPS = 4
MOST_TENSORS = 40_000
MOST_SECONDS = 60  # of the processor, for a program whose work is on the host
# Beyond that, in case it soon does something new, such as larger batches or a last test.
LOOK_AHEAD_TENSORS = 3_000
LOOK_AHEAD_TENSORS_IN_SHORT_EPOCHS = 10_000
LOOK_AHEAD_SECONDS = 2


class Patience:
    def __init__(self, history: History, *, may_evaluate: bool, looks_ahead: bool) -> None:
        self._history = history
        self._may_evaluate = may_evaluate and channel.orders.awaits_evaluation
        self._looks_ahead = looks_ahead and channel.orders.looks_ahead
        self._steps, self._tensors = len(history.steps), len(meter.sizes)
        self._began = time.process_time()

    def has_run_out(self, has_short_epochs: bool = False) -> bool:
        history, steps = self._history, self._history.steps
        made, seconds = len(meter.sizes) - self._tensors, time.process_time() - self._began
        if not meter.sizes:  # it trains on the CPU
            return True
        if self._may_evaluate and history.later_evaluation is None:
            is_worth_it = not history.has_evaluated and not steps.leak_bytes
            is_early = made <= MOST_TENSORS and seconds <= MOST_SECONDS
            if len(steps) - self._steps < LEAST_STEPS or (is_worth_it and is_early):
                return False
        allowed = LOOK_AHEAD_TENSORS_IN_SHORT_EPOCHS if has_short_epochs else LOOK_AHEAD_TENSORS
        is_affordable = made + steps.tensors_per_step <= allowed and seconds <= LOOK_AHEAD_SECONDS
        return not (self._looks_ahead and is_affordable)

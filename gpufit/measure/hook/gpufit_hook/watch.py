"""Count a training program's optimizer steps, note its memory, and stop it when it has done."""

from __future__ import annotations

import gc
import os
import time
import weakref
from functools import wraps
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .meters import CpuMeter, CudaMeter
from .report import Report

# How many times the steps one optimizer may take before another is taken to be unused.
LEAD_OVER_IDLE = 10
# A trial goes on for up to this many steps, until one holds this share of what the first did.
EXTRA_STEPS = 3
FULL_BATCH = 0.99
# Each skipped step halves the loss scale, from 2**16 as a rule. After this many, no scale helps.
MOST_SKIPPED_STEPS = 40


class Watcher:
    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        self._report = Report(orders["folder"])
        self._on_cuda = orders["device"] == "cuda"
        cap = orders["cap"]
        self._meter = (
            CudaMeter(cap) if self._on_cuda else CpuMeter(None if orders["timed"] else cap)
        )
        self._steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._stepping: list[Any] = []
        self._buckets: list[torch.Tensor] = []
        self._awaits_gradient = False
        self.skipped_steps = 0
        self._times: list[float] = []
        self._bytes = dict.fromkeys(
            ("peak", "passes", "early", "forward", "first_forward", "fixed"), 0
        )
        _after(torch.optim.Optimizer, "__init__", self._register)
        # Making the error, rather than raising it, is the moment that no `except` can hide.
        _after(torch.cuda.OutOfMemoryError, "__init__", lambda _: self.finish("oom"))
        self._count_skipped_steps()
        backward = torch.autograd.backward

        @wraps(backward)
        def note_forward(*args: Any, **kwargs: Any) -> None:
            self._before_backward()
            backward(*args, **kwargs)

        torch.autograd.backward = note_forward
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)

    def finish(self, state: str = "done") -> None:
        self._note()
        if state == "done" and self._idle_optimizers():
            gc.collect()  # one that the script has dropped will never step
        self._report.write_and_wait(state=state, **self._findings())

    def evaluate(self, evaluation: Any) -> None:
        """Measure an evaluation in place of the training passes."""
        self._note()
        self._bytes["fixed"] = self._meter.allocated()
        evaluation()
        self._note("passes", "early")

    def _count_skipped_steps(self) -> None:
        """A GradScaler skips the step when a gradient overflows, and then lowers its scale."""
        scaler_class = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        update = scaler_class.update

        @wraps(update)
        def update_and_count(scaler: Any, *args: Any, **kwargs: Any) -> None:
            before = scaler.get_scale()
            update(scaler, *args, **kwargs)
            if scaler.get_scale() < before:
                self.skipped_steps += 1
                if self.skipped_steps == MOST_SKIPPED_STEPS and not self._has_stepped_enough():
                    self.finish("overflowing")

        setattr(scaler_class, "update", update_and_count)  # noqa: B010

    def _has_stepped_enough(self) -> bool:
        """Whether the optimizers that have stepped at all have done so often enough."""
        counts = [count for count in self._steps.values() if count]
        return not self._orders["steps"] or min(counts, default=0) >= self._orders["steps"]

    def _idle_optimizers(self) -> list[tuple[str, int]]:
        """Return the class of each that has not stepped, and how many parameters it trains."""
        if not self._orders["steps"]:  # gpufit's own loop steps all that have gradients
            return []
        return [
            (type(optimizer).__name__, sum(p.numel() for p in _parameters(optimizer)))
            for optimizer, count in self._steps.items()
            if not count
        ]

    def _findings(self) -> dict[str, Any]:
        return {
            **self._bytes,
            "reserved": self._meter.reserved(),
            "steps": max(self._steps.values(), default=0),
            "skipped": self.skipped_steps,
            "idle": self._idle_optimizers(),
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "rank": int(os.environ.get("LOCAL_RANK", 0)),
            "seconds": [end - start for start, end in zip(self._times, self._times[1:])],  # noqa: B905
            "ranks": int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
            "off_device": self._on_cuda and not any(p.is_cuda for p in _parameters(*self._steps)),
        }

    def _raise(self, figure: str, size: int) -> None:
        self._bytes[figure] = max(self._bytes[figure], size)

    def _note(self, *figures: str) -> None:
        """Credit the peak since the last note. The first pass also loads, and lacks state."""
        peak = self._meter.take_peak()
        for figure in ("peak", *(figures if self._times else ())):
            self._raise(figure, peak)

    def _before_backward(self) -> None:
        if self._orders["ddp"] and not self._buckets:  # by now the model is on its device
            trained = _parameters(*self._steps)
            self._buckets = [torch.empty_like(p) for p in trained if p.requires_grad]
        self._awaits_gradient = True
        self._raise("forward" if self._times else "first_forward", self._meter.allocated())

    def _met_a_full_batch(self) -> bool:
        """The first step lacks the optimizer's state, and the second may be a short batch."""
        values = [v for o in self._steps for state in o.state.values() for v in state.values()]
        state = sum(_size(value) for value in values if isinstance(value, torch.Tensor))
        return self._bytes["forward"] - state >= FULL_BATCH * self._bytes["first_forward"]

    def _note_gradient(self, _: torch.Tensor) -> None:
        if self._awaits_gradient:
            self._awaits_gradient = False
            self._note("passes", "early")

    def _register(self, optimizer: Any) -> None:
        self._steps.setdefault(optimizer, 0)
        for parameter in _parameters(optimizer):
            if parameter.requires_grad and not self._orders["timed"]:
                parameter.register_post_accumulate_grad_hook(self._note_gradient)

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        if not self._stepping:
            self._note("passes")
        self._stepping.append(optimizer)

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        self._stepping.pop()
        if not self._stepping:
            self._note()
        # A subclass calls its parent's step, and a fused step that overflowed does nothing.
        overflowed = getattr(optimizer, "found_inf", None)
        if optimizer in self._stepping or (overflowed is not None and bool(overflowed)):
            return
        self._steps[optimizer] = self._steps.get(optimizer, 0) + 1
        fewest, most = min(self._steps.values()), max(self._steps.values())
        if most > len(self._times):
            self._times.append(time.perf_counter())
            gradients = [p.grad for p in _parameters(optimizer) if p.grad is not None]
            held = sum(map(_size, gradients))
            self._bytes["fixed"] = max(self._meter.allocated() - held, 0)
            self._report.write(state="training", steps=most)
        wanted = self._orders["steps"]
        if not wanted:
            return
        is_typical = self._orders["timed"] or self._met_a_full_batch()
        if fewest >= wanted + (0 if is_typical else EXTRA_STEPS) or most >= LEAD_OVER_IDLE * wanted:
            self.finish()
        if is_typical and self._has_stepped_enough():  # the script may end before the others step
            self._report.write(state="awaiting", **self._findings())


def _size(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _parameters(*optimizers: Any) -> list[torch.Tensor]:
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return [parameter for group in groups for parameter in group["params"]]


def _after(owner: Any, method: str, then: Any) -> None:
    original = getattr(owner, method)

    def replacement(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        then(self)

    setattr(owner, method, wraps(original)(replacement))

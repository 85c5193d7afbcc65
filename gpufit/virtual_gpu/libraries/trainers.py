"""Make the trainers of Transformers and Lightning evaluate as soon as the steps are done."""

from __future__ import annotations

import sys
from functools import wraps
from types import ModuleType
from typing import Any

from gpufit.virtual_gpu.watch.watcher import watcher


def adapt_transformers(module: ModuleType) -> None:
    flow = module.DefaultFlowCallback
    on_step_end = flow.on_step_end

    def on_train_begin(self: Any, args: Any, *_: Any, **kwargs: Any) -> None:
        watcher.will_evaluate = args.eval_strategy != "no"

    @wraps(on_step_end)
    def evaluate_when_done(self: Any, args: Any, state: Any, control: Any, **kwargs: Any) -> Any:
        control = on_step_end(self, args, state, control, **kwargs)
        if watcher.is_done:
            control.should_save = False
            control.should_evaluate = bool(watcher.will_evaluate)
            # The script may evaluate once training is over.
            control.should_training_stop = not watcher.will_evaluate
        return control

    def on_evaluate(self: Any, *_: Any, **kwargs: Any) -> None:
        if watcher.is_done:
            watcher.will_evaluate = False  # so the next pass ends the run, after any other datasets

    flow.on_train_begin, flow.on_step_end = on_train_begin, evaluate_when_done
    flow.on_evaluate = on_evaluate


def adapt_lightning(module: ModuleType) -> None:
    loop = module._TrainingEpochLoop
    is_due, advance_end = loop._should_check_val_fx, loop.on_advance_end

    @wraps(is_due)
    def is_due_or_done(self: Any, *args: Any, **kwargs: Any) -> bool:
        watcher.will_evaluate = bool(self.trainer.enable_validation)
        if watcher.is_done and watcher.will_evaluate:
            return True
        return bool(is_due(self, *args, **kwargs))

    @wraps(advance_end)
    def advance_end_and_stop(self: Any, *args: Any, **kwargs: Any) -> None:
        was_done = watcher.is_done
        advance_end(self, *args, **kwargs)
        if was_done and watcher.will_evaluate:
            watcher.stop()
        if was_done:  # the script may test the model once training is over
            self.trainer.should_stop = True

    loop._should_check_val_fx, loop.on_advance_end = is_due_or_done, advance_end_and_stop


def adapt_lightning_tuner(module: ModuleType) -> None:
    """Its finders take a few steps with each batch size or learning rate that they try."""
    package = module.__name__.removesuffix(".callbacks")
    for name, function in (("batch_size_finder", "_scale_batch_size"), ("lr_finder", "_lr_find")):
        finder = vars(sys.modules[f"{package}.callbacks.{name}"])
        finder[function] = _while_tuning(finder[function])


def _while_tuning(function: Any) -> Any:
    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        with watcher.tuning():
            return function(*args, **kwargs)

    return run

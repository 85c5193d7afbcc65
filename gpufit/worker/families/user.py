"""The workload that a function of the user's makes."""

from __future__ import annotations

import importlib
import inspect
import json
import re
import runpy
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from gpufit.core.errors import EstimateError, GpufitError
from gpufit.core.run import Run, UserModel
from gpufit.core.workload import Workload
from gpufit.virtual_cuda.tensors import DTYPES, map_tensors
from gpufit.worker.weights import default_device, move_weights


def build(source: UserModel, run: Run) -> Workload:
    """Return the user's workload. It is built on the CPU first if its code needs real values."""
    device = default_device()
    with torch.device("cpu"):  # a module may compute as it is imported
        function = _load(source.function)
    try:
        workload = _call(function, source)
    except GpufitError:
        with torch.device("cpu"):
            workload = _call(function, source)
    move_weights(workload.model, device)
    if run.seq_len:
        workload = _at_lengths(workload, run.seq_len, run.target_len)
    if run.weights != "fp32":
        workload = _in_dtype(workload, DTYPES[run.weights])
    model: Any = workload.model
    if not workload.optimizer and hasattr(model, "configure_optimizers"):
        return replace(workload, optimizer=lambda _: _only_optimizer(model.configure_optimizers()))
    return workload


@cache
def _load(name: str) -> Callable[[Any], Any]:
    where, _, function = name.rpartition(":")
    sys.path.insert(0, str(Path.cwd()))
    try:
        if where.endswith(".py"):
            sys.path.insert(0, str(Path(where).resolve().parent))
            names = runpy.run_path(where, run_name=Path(where).stem)
        else:
            names = vars(importlib.import_module(where))
    except (Exception, SystemExit) as error:
        raise _failure(f"importing {where}", error) from None
    found: Callable[[Any], Any] | None = names.get(function)
    if not callable(found):
        raise GpufitError(f"{where} has no function named {function}", "Correct --workload.")
    return found


def _call(function: Callable[[Any], Any], source: UserModel) -> Workload:
    try:
        made = function(json.loads(source.config_json))
    except (Exception, SystemExit) as error:
        raise _failure(source.function, error) from None
    if isinstance(made, tuple) and len(made) == 2:
        made = Workload(*made)
    if not (
        isinstance(made, Workload)
        and isinstance(made.model, torch.nn.Module)
        and callable(made.batch)
    ):
        raise GpufitError(
            f"{source.function} returned no usable workload",
            "Return gpufit.Workload(model, batch), where batch(size) makes a batch.",
        )
    return made


def _failure(what: str, error: BaseException) -> GpufitError:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if not re.search(r"-packages|importlib|^<", frame.filename)]
    place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    message = f"{what} raised {type(error).__name__}{place}: {error}"
    return GpufitError(message, "Fix the code, or correct --workload.")


def _at_lengths(workload: Workload, input_length: int, output_length: int | None) -> Workload:
    make: Any = workload.batch
    lengths = {"input_length": input_length, "output_length": output_length}
    try:
        inspect.signature(make).bind(1, **lengths)
    except TypeError:
        raise GpufitError(
            "the workload's batch cannot be made at a bucket's lengths",
            "Build it with gpufit.inputs.Batch, or take input_length and output_length.",
        ) from None
    return replace(workload, batch=partial(make, **lengths))


def _in_dtype(workload: Workload, dtype: torch.dtype) -> Workload:
    workload.model.to(dtype)
    cast = partial(map_tensors, lambda t: t.to(dtype) if t.is_floating_point() else t)
    return replace(workload, batch=lambda size: cast(workload.batch(size)))


def _only_optimizer(configured: Any) -> torch.optim.Optimizer:
    """From any of the shapes that `configure_optimizers` may return."""
    found = _optimizers_in(configured)
    if len(found) != 1:
        raise EstimateError(
            f"configure_optimizers gave {len(found)} optimizers, and gpufit traces one",
            "Give the Workload an `optimizer` and a `loss` that cover them all.",
        )
    return found[0]


def _optimizers_in(value: Any) -> list[torch.optim.Optimizer]:
    if isinstance(value, torch.optim.Optimizer):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    items = value if isinstance(value, (list, tuple)) else ()
    return [optimizer for item in items for optimizer in _optimizers_in(item)]

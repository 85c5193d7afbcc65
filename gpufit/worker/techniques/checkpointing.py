"""Gradient checkpointing: a layer's activations are computed again in the backward pass."""

from __future__ import annotations

from typing import Any

from gpufit.core.errors import EstimateError
from gpufit.core.run import Run
from gpufit.core.workload import Workload


def enable(workload: Workload, run: Run) -> Workload:
    if not run.checkpointing:
        return workload
    model: Any = workload.model
    if not model.supports_gradient_checkpointing:
        raise EstimateError(f"{type(model).__name__} does not support checkpointing")
    renamed = getattr(model, "activation_checkpointing_enable", None)
    (renamed or model.gradient_checkpointing_enable)({"use_reentrant": False})
    return workload

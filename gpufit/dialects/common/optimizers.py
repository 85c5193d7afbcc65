"""From a framework's name for an optimizer to the one that is traced."""

from __future__ import annotations

import re

from gpufit.core.doubts import TRAINING_STATE, Notes
from gpufit.core.run import Optimizer

_NAMES: dict[Optimizer, str] = {
    "adamw": "adamw adam adamwtorch radam nadam",
    "adamw-fused": "adamwtorchfused adamwapexfused fusedadam",
    "adamw-looped": "adamwhf",
    "adamw-8bit": "adamw8bit adam8bit adamwbnb8bit adamwtorch8bit",
    "adamw-paged-8bit": "pagedadamw8bit pagedadam8bit",
    "adamw-paged-32bit": "pagedadamw32bit pagedadamw pagedadam",
    "adafactor": "adafactor",
    "rmsprop": "rmsprop",
    "sgd-momentum": "sgd",
}
_TRACED = {name: traced for traced, names in _NAMES.items() for name in names.split()}


def _known(name: str) -> Optimizer | None:
    return _TRACED.get(re.sub(r"[^a-z0-9]", "", name.rpartition(".")[2].lower()))


def is_32bit_adam(name: str | None) -> bool:
    """Whether 8-bit AdamW would be the same optimizer with less state."""
    return _known(name or "adamw") in ("adamw", "adamw-fused", "adamw-looped", "adamw-paged-32bit")


def traced_optimizer(name: str | None, notes: Notes) -> Optimizer:
    if name is None:
        notes.assumptions.append("The optimizer is torch's AdamW.")
        return "adamw"
    traced = _known(name)
    if traced is None:
        message = f"The optimizer {name} is not modelled; AdamW was traced in its place."
        notes.doubt(message, "either", TRAINING_STATE)
    elif "paged" in traced:
        notes.assumptions.append("The paged optimizer's state stays on the GPU, as paging is slow.")
    return traced or "adamw"

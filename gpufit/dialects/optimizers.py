"""From a framework's name for an optimizer to the one that is traced."""

from __future__ import annotations

import re

from gpufit.dialects.reading import Notes
from gpufit.run import Optimizer

_TRACED: dict[str, Optimizer] = {
    "adamw": "adamw",
    "adam": "adamw",
    "adamwtorch": "adamw",
    "adamwhf": "adamw",
    "adamwtorchfused": "adamw-fused",
    "adamwapexfused": "adamw-fused",
    "sgd": "sgd-momentum",
}


def traced_optimizer(name: str | None, notes: Notes) -> Optimizer:
    if name is None:
        notes.assumptions.append("The optimizer is torch's AdamW.")
        return "adamw"
    plain_name = re.sub(r"[^a-z0-9]", "", name.rpartition(".")[2].lower())
    if plain_name not in _TRACED:
        notes.doubts.append(f"The optimizer {name} is not modelled; AdamW was traced in its place.")
    return _TRACED.get(plain_name, "adamw")

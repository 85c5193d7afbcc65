"""Look up in loops.yaml how the script behind a row trained."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import YAML

from gpufit.core.run import Loop

Row = dict[str, Any]


@dataclass(frozen=True)
class Habits:
    loop: Loop
    code: Literal["litgpt", "torchtune"] | None = None  # whose model code ran, if not Transformers'
    padded: bool = False
    evaluates: bool = False
    adapters_as_weights: bool = False  # LoRA's matrices have the dtype of the base, not fp32
    upcasts: bool = False  # k-bit preparation, whatever the row gives as the weights' dtype
    efficient_attention: bool = False  # forced, with grouped keys and values expanded for it
    old_softmax: bool = False  # before torch 1.11, softmax saved its input for backward too
    old_adam: bool = False  # before torch 2.1, foreach Adam took two temporaries a parameter
    plain_layers: bool = False  # LayerNorm and GELU are written out in elementwise operations


def habits_of(row: Row) -> Habits:
    prose = " ".join([row.get("notes") or "", *(row.get("assumptions") or ())])
    found: dict[str, Any] = {}
    for entry in map(dict, _entries()):
        columns, phrase = entry.pop("when", {}), entry.pop("says", "")
        if phrase in prose and all(row.get(name) == value for name, value in columns.items()):
            found |= entry
    loop = {field.name: found.pop(field.name) for field in fields(Loop) if field.name in found}
    return Habits(Loop(**loop), **found)


@cache
def _entries() -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = YAML(typ="safe").load(Path(__file__).with_name("loops.yaml"))
    return entries

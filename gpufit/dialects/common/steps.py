"""Steps that mean the same in every framework, whichever keys they change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from gpufit.config.dialect import Changes, Dialect
from gpufit.config.step import Step
from gpufit.documents import KeyPath

FP16_WARNING = (
    "This GPU has no bf16, so fp16 is used. Models trained in bf16 can overflow it: "
    "watch for a loss of NaN."
)
_LORA_WARNING = (
    "LoRA trains small adapters in place of the model, and usually wants a learning rate about "
    "ten times as high. It needs the package peft."
)
_BITSANDBYTES_WARNING = "8-bit optimizers and 4-bit weights need the package bitsandbytes."


def off_bf16(
    config: Dialect, changes: Mapping[Any, object], warning: str | None = FP16_WARNING
) -> Step:
    warnings = [warning] if warning else []
    return config.step("precision", changes, "numerics", "this GPU has no bf16", warnings)


def to_8bit_optimizer(config: Dialect, changes: Mapping[Any, object]) -> Step:
    return config.step("optimizer", changes, "experiment", "8-bit state", [_BITSANDBYTES_WARNING])


def to_lora(config: Dialect, changes: Mapping[Any, object]) -> Step:
    return config.step("lora", changes, "experiment", "trains adapters", [_LORA_WARNING])


def to_4bit_base(config: Dialect, changes: Mapping[Any, object]) -> Step:
    return config.step("quantize", changes, "experiment", "4-bit base", [_BITSANDBYTES_WARNING])


def batches_in_proportion(config: Dialect, keys: Iterable[KeyPath], size: int) -> Changes:
    """Each of several batch sizes, scaled as the config's micro-batch is to `size`."""
    return {
        key: max((config.source.count(key) or 1) * size // config.micro_batch, 1) for key in keys
    }

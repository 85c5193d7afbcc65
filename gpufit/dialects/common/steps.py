"""Steps that mean the same in every framework, whichever keys they change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from gpufit.configs.dialect import Changes, Dialect
from gpufit.configs.step import BITSANDBYTES_WARNING, LORA_WARNING, Step
from gpufit.documents import KeyPath


def to_8bit_optimizer(config: Dialect, changes: Mapping[Any, object]) -> Step:
    return config.step("optimizer", changes, "experiment", "8-bit state", [BITSANDBYTES_WARNING])


def to_lora(config: Dialect, changes: Mapping[Any, object]) -> Step:
    return config.step("lora", changes, "experiment", "trains adapters", [LORA_WARNING])


def to_4bit_base(config: Dialect, changes: Mapping[Any, object]) -> Step:
    return config.step("quantize", changes, "experiment", "4-bit base", [BITSANDBYTES_WARNING])


def batches_in_proportion(config: Dialect, keys: Iterable[KeyPath], size: int) -> Changes:
    """Each of several batch sizes, shrunk as the config's micro-batch is to `size`."""
    return {
        key: max((config.source.count(key) or 1) * size // config.micro_batch, 1) for key in keys
    }

"""The run of a config whose model the user's own function builds."""

from __future__ import annotations

import json
import re
from typing import Any

from gpufit.config.dialect import Dialect
from gpufit.config.source import Source
from gpufit.config.step import Notes
from gpufit.core.run import Run, UserModel
from gpufit.dialects.common.optimizers import traced_optimizer
from gpufit.dialects.common.precision import dtypes
from gpufit.documents import KeyPath, Tagged


def workload_run(config: Dialect, function: str, notes: Notes) -> Run:
    weights, autocast = dtypes(config)
    notes.assumptions.append(
        f"{function} builds the model and its largest batch from the config, and gpufit runs "
        f"them in {config.precision or 'fp32'}."
    )
    # The function may well bring an optimizer of its own, so an unknown name is no cause for doubt.
    optimizer = traced_optimizer(config.optimizer, Notes())
    notes.assumptions.append(f"Unless the workload has its own, the optimizer is {optimizer}.")
    return Run(
        UserModel(function, json.dumps(_plain(config.source, (), config.source.data), default=str)),
        "feature-extraction",
        config.micro_batch,
        config.accumulation,
        config.eval_batch if config.evaluates else None,
        weights=weights,
        autocast=autocast,
        optimizer=optimizer,
        padded=False,
        loop=config.loop,
    )


def _plain(source: Source, key: KeyPath, value: Any) -> Any:
    """With references to scalars replaced by their values, and `1e-4` read as a number."""
    if isinstance(value, dict):
        return {name: _plain(source, (*key, name), item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(source, (*key, index), item) for index, item in enumerate(value)]
    value = source.get(key)
    if isinstance(value, Tagged):
        return source.text(key)
    is_float = isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d*)?[eE][+-]?\d\d?", value)
    return float(value) if is_float else value

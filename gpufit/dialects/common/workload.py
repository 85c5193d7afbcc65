"""The run of a config whose model the user's own function builds."""

from __future__ import annotations

import json
import re
from typing import Any

from gpufit.config.config import Config
from gpufit.core.doubts import Notes
from gpufit.core.run import Run, UserModel
from gpufit.dialects.common.optimizers import optimizer_of
from gpufit.dialects.common.precision import dtypes
from gpufit.dialects.dialect import Setup
from gpufit.documents import KeyPath, Tagged


def workload_run(setup: Setup, function: str, notes: Notes) -> Run:
    settings, (weights, autocast) = setup.settings, dtypes(setup)
    notes.assumptions.append(
        f"{function} builds the model and its largest batch from the config, and gpufit runs "
        f"them in {settings.precision or 'fp32'}."
    )
    # Its assumptions are left out, as the function may bring an optimizer of its own.
    optimizer = optimizer_of(setup, Notes(doubts=notes.doubts))
    notes.assumptions.append(f"Unless the workload has its own, the optimizer is {optimizer}.")
    return Run(
        UserModel(function, json.dumps(_plain(setup.config, (), setup.config.data), default=str)),
        "feature-extraction",
        settings.micro_batch,
        settings.accumulation,
        settings.eval_batch if settings.evaluates else None,
        weights=weights,
        autocast=autocast,
        optimizer=optimizer,
        padded=False,
        loop=settings.loop,
    )


def _plain(config: Config, key: KeyPath, value: Any) -> Any:
    """With references to scalars replaced by their values, and `1e-4` read as a number."""
    if isinstance(value, dict):
        return {name: _plain(config, (*key, name), item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(config, (*key, index), item) for index, item in enumerate(value)]
    value = config.get(key)
    if isinstance(value, Tagged):
        return config.text(key)
    is_float = isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d*)?[eE][+-]?\d\d?", value)
    return float(value) if is_float else value

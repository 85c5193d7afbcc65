"""Prepare a Python process of the command, before it has run any of its own code."""

from __future__ import annotations

import os
import pkgutil
from functools import partial
from pathlib import Path
from types import ModuleType

from gpufit.measure.hook.gpufit_hook.imports import after_import
from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.forks import fork_at_config
from gpufit.virtual_gpu.libraries import ADAPTERS


def start(folder: Path) -> None:
    if os.environ.get("LOCAL_RANK", "0") not in ("0", "-1"):
        os._exit(0)  # the first rank stands for all
    channel.open(folder)
    fork_at_config(folder)
    after_import("torch", _bring_up)
    for module, adapter in ADAPTERS:
        after_import(module, partial(_adapt, adapter))


def _bring_up(torch: ModuleType) -> None:
    """The device and the watch over training are added here."""


def _adapt(adapter: str, module: ModuleType) -> None:
    pkgutil.resolve_name(f"gpufit.virtual_gpu.libraries.{adapter}")(module)

"""Prepare a Python process of the command, before it has run any of its own code."""

from __future__ import annotations

import os
import pkgutil
import random
from functools import partial
from pathlib import Path
from types import ModuleType

from gpufit.measure.hook.gpufit_hook.imports import after_import
from gpufit.measure.virtual.protocol import Findings
from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.forks import fork_at_config
from gpufit.virtual_gpu.libraries import ADAPTERS


def start(folder: Path) -> None:
    if os.environ.get("LOCAL_RANK", "0") not in ("0", "-1"):
        os._exit(0)  # the first rank stands for all
    channel.open(folder)
    fork_at_config(folder)
    after_import("torch", _bring_up)  # before the adapters of torch itself
    for module, adapter in ADAPTERS:
        after_import(module, partial(_adapt, adapter))


def _bring_up(torch: ModuleType) -> None:
    """Or else end the process, which would go on to train on the CPU."""
    try:
        for step in ("device.abi:check", "device.install:install", "watch.install:install"):
            pkgutil.resolve_name(f"gpufit.virtual_gpu.{step}")()
    except Exception as error:
        problem = f"with torch {torch.__version__}, {error}"
        Findings(ending="unsupported", problem=problem).write(channel.folder)
        os._exit(1)
    # Runs are compared with each other, so chance should treat them alike.
    torch.default_generator.manual_seed(0)
    random.seed(0)
    os.register_at_fork(after_in_child=partial(random.seed, 0))


def _adapt(adapter: str, module: ModuleType) -> None:
    try:
        pkgutil.resolve_name(f"gpufit.virtual_gpu.libraries.{adapter}")(module)
    except (AttributeError, KeyError, ImportError) as error:
        channel.warn(f"gpufit does not know this release of {module.__name__} ({error}).")

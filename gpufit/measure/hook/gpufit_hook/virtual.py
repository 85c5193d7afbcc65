"""Prepare a process of a sandboxed command, and hand it to the virtual GPU."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from .gpus import hide_real_gpus
from .imports import after_import
from .memmaps import map_datasets_privately
from .overlay import PythonOverlay
from .stand_ins import StandIns
from .trackers import silence_trackers, skip_uploads

OLDEST_PYTHON = (3, 10)


def start(orders: dict[str, Any]) -> None:
    silence_trackers(Path(orders["scratch"]))
    skip_uploads()
    has_namespaces = orders["tier"] == "namespaces"
    PythonOverlay(StandIns(orders["scratch"], orders["shared"], has_namespaces)).install()
    after_import("numpy", partial(map_datasets_privately, orders["started"]))
    if not (has_namespaces or orders["online"]):
        from .sockets import SocketGuard

        SocketGuard(Path(orders["scratch"])).install()
    if orders["tier"] == "python":
        hide_real_gpus()
    if sys.version_info < OLDEST_PYTHON:  # it may be a mere tool that the command calls
        after_import("torch", _refuse_old_python)
        return
    _load_gpufit(Path(orders["package"]))
    importlib.import_module("gpufit.virtual_gpu.start").start(Path(orders["shared"]))


def _load_gpufit(package: Path) -> None:
    """Its folder is not put on the path, where gpufit's dependencies would hide the program's."""
    spec: Any = importlib.util.spec_from_file_location("gpufit", package / "__init__.py")
    sys.modules["gpufit"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _refuse_old_python(_: Any) -> None:
    message = f"The virtual GPU needs Python 3.10 or later, and {sys.executable} is older."
    print(message, file=sys.stderr, flush=True)
    os._exit(1)

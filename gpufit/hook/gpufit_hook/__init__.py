"""Wait for a process to import torch, and then watch its training."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from typing import Any

from .report import Report

watcher: Any = None


def start() -> None:
    if "GPUFIT_TRIAL" in os.environ:
        orders = json.loads(os.environ["GPUFIT_TRIAL"])
        Report(orders["folder"]).write(state="started")
        sys.meta_path.insert(0, _AfterTorch(orders))


class _AfterTorch:
    """An import finder that leaves the finding to the others."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        self._finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_watch(module: Any) -> None:
            global watcher
            execute(module)
            from .watch import Watcher

            watcher = Watcher(self._orders)

        spec.loader.exec_module = execute_and_watch
        return spec

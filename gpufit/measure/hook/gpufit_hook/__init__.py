"""Wait for a process to import torch, and then watch its training."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from operator import attrgetter
from typing import Any

from .report import Report

# Needed only once training has begun, when the script could swallow the error.
_LATE_NAMES = ("Tensor.register_post_accumulate_grad_hook", "UntypedStorage._cdata")

watcher: Any = None


def start() -> None:
    if "GPUFIT_TRIAL" in os.environ:
        orders = json.loads(os.environ["GPUFIT_TRIAL"])
        Report(orders["folder"]).write(state="started")
        sys.meta_path.insert(0, _AfterTorch(orders))


def _watch(torch: Any, orders: dict[str, Any]) -> None:
    """Or else end the process, which would train on without a cap and without an end."""
    global watcher
    try:
        attrgetter(*_LATE_NAMES)(torch)
        from .watch import Watcher

        watcher = Watcher(orders)
    except Exception as error:
        print(
            f"gpufit cannot measure with torch {torch.__version__} ({error}). Upgrade gpufit, or "
            "install another release of torch (2.4 to 2.14 are known to work).",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)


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
            execute(module)
            _watch(module, self._orders)

        spec.loader.exec_module = execute_and_watch
        return spec

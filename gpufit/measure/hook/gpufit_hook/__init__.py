"""Keep a process from leaving traces, wait for it to import torch, and watch its training."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from .files import FileGuard
from .imports import after_import
from .report import Report
from .trackers import refuse_uploads, silence_trackers

# Needed only once training has begun, when the script could swallow the error.
_LATE_NAMES = ("Tensor.register_post_accumulate_grad_hook", "UntypedStorage._cdata")

watcher: Any = None


def start() -> None:
    if "GPUFIT_TRIAL" not in os.environ:
        return
    orders = json.loads(os.environ["GPUFIT_TRIAL"])
    with suppress(OSError):  # if Linux must kill something for lack of memory, let it be this
        Path("/proc/self/oom_score_adj").write_text("1000")
    if "tier" in orders:  # of the sandbox
        from . import virtual

        virtual.start(orders)
    else:
        _start_trial(orders)


def _start_trial(orders: dict[str, Any]) -> None:
    report, folder = Report(orders["folder"]), Path(orders["folder"]).parent
    report.write(state="started")
    silence_trackers(folder)
    refuse_uploads(report)
    FileGuard(folder, orders["search_began"]).install()
    after_import("torch", partial(_watch, orders))


def _watch(orders: dict[str, Any], torch: Any) -> None:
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

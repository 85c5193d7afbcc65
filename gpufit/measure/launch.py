"""Run one trial under the hook, and judge it by the hook's reports."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpufit.measure.signatures import shows_out_of_memory
from gpufit.measure.trial import Measurement

HANDSHAKE_SECONDS = 30
SHOWN_LINES = 12

_HOOK = Path(__file__).parent / "hook"
_NO_TRACKERS = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "DISABLED",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
}

# Where a launcher starts its own account of a child's failure, which buries the child's.
_LAUNCHER = re.compile(
    r"Traceback \(most recent call last\):\n(?:  .*\n)*?  File .*"
    r"(?:accelerate.commands|torch.distributed.(?:run|launch))"
)
_FIGURES = ("peak", "reserved", "passes", "early", "forward", "fixed")

Reports = list[dict[str, Any]]


@dataclass(frozen=True)
class Orders:
    gpu: str | None  # for CUDA_VISIBLE_DEVICES; None for the CPU
    cap: int
    steps: int | None  # after which the hook stops the program; None if it asks to be stopped
    timeout: float
    ddp: bool = False
    timed: bool = False
    smaller_batch_passed: bool = False


def launch(command: Sequence[str], folder: Path, orders: Orders) -> Measurement:
    """`folder` is the trial's own, and takes its temporary files."""
    from gpufit.measure.processes import ProcessTree  # psutil would slow every other command

    (reports_folder := folder / "reports").mkdir()
    tree = ProcessTree(command, _environment(folder, reports_folder, orders))
    started = time.monotonic()
    try:
        while True:
            status, reports = tree.status(), _read(reports_folder)
            if measurement := _concluded(reports, orders):
                return measurement
            waited = time.monotonic() - started
            is_unhooked = waited > HANDSHAKE_SECONDS and not reports
            if status is not None or is_unhooked or waited > orders.timeout:
                break
            time.sleep(0.05)
    finally:
        tree.kill()
    return _failed(status, reports, tree.output, orders)


def _environment(folder: Path, reports_folder: Path, orders: Orders) -> dict[str, str]:
    for_hook = {**vars(orders), "device": "cuda" if orders.gpu else "cpu"}
    search_path = filter(None, [str(_HOOK), os.environ.get("PYTHONPATH")])
    return {
        **os.environ,
        **_NO_TRACKERS,
        **dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(folder)),
        "GPUFIT_TRIAL": json.dumps({**for_hook, "folder": str(reports_folder)}),
        "PYTHONPATH": os.pathsep.join(search_path),
        "PYTHONUNBUFFERED": "1",
        "CUDA_VISIBLE_DEVICES": orders.gpu or "-1",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


def _read(folder: Path) -> Reports:
    reports = []
    for path in folder.glob("*.json"):
        with suppress(OSError, ValueError):
            reports.append(json.loads(path.read_bytes()))
    return reports


def _concluded(reports: Reports, orders: Orders) -> Measurement | None:
    if any(report["state"] == "oom" for report in reports):
        return Measurement("oom")
    done = [report for report in reports if report["state"] == "done"]
    if not done or len(done) < done[0]["ranks"] or any(r["state"] == "training" for r in reports):
        return None
    if any(report["off_device"] for report in done):
        problem = "the program trained without the GPU, so nothing was measured"
        return Measurement("error", problem=problem, hint="Check its torch, or use --device cpu.")
    worst = {name: max(report[name] for report in done) for name in done[0]}
    # Windows spills into system memory where others fail, and a script can lift the cap.
    return Measurement(
        "ok" if worst["reserved"] <= orders.cap else "oom",
        **{name: worst[name] for name in _FIGURES},
        seconds=tuple(max((report["seconds"] for report in done), key=sum)),
    )


def _failed(status: int | None, reports: Reports, output: str, orders: Orders) -> Measurement:
    steps = max((report.get("steps", 0) for report in reports), default=0)
    last_lines = "\n".join(_LAUNCHER.split(output)[0].strip().splitlines()[-SHOWN_LINES:])[-2000:]
    if status and shows_out_of_memory(output, orders.smaller_batch_passed):
        return Measurement("oom")
    if status in (-9, 137):
        problem = "the trial was killed, perhaps by the system for lack of main memory"
        return Measurement("error", problem=problem, hint="A lower --max avoids large batches.")
    if status:
        problem = f"the trial ended with status {status}:\n{last_lines}".removesuffix(":\n")
        return Measurement("error", problem=problem, hint="This is not a lack of GPU memory.")
    if not reports and (status == 0 or orders.timeout > HANDSHAKE_SECONDS):
        problem = "the command started no Python that loaded gpufit's hook"
        hint = "It must run Python on this machine, without -I, -E or -S, and keep PYTHONPATH."
        return Measurement("error", problem=problem, hint=hint)
    if status is None:
        problem = f"the trial took over {orders.timeout:g} s and made {steps} optimizer steps"
        return Measurement("timeout", problem=problem, hint="If it is only slow, raise --timeout.")
    if steps == 0:
        problem = "the command finished without stepping a torch optimizer"
        return Measurement("error", problem=problem, hint="Give --run a command that trains.")
    problem = f"the command finished after {steps} optimizer steps, too few to measure a full batch"
    hint = "If its data is that short, limit the batch with --max."
    return Measurement("error", problem=problem, hint=hint)

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument

import gpufit
from gpufit.api.assessor import one_worker
from gpufit.cli import options, render
from gpufit.cli.output import print_json, say, showing_progress

EXAMPLES = options.examples(
    "gpufit estimate train.yaml --gpu rtx-3060",
    "gpufit estimate configs/*.yaml --target-vram 8GB --json",
)


def run(
    configs: Annotated[
        list[Path], Argument(metavar="CONFIG...", help="Training configs.", readable=False)
    ],
    target_vram: options.TargetVram = None,
    gpu: options.Gpu = None,
    device: options.Device = None,
    memory_fraction: options.MemoryFraction = None,
    values: options.Values = None,
    keys: options.Keys = None,
    dialect: options.Dialect = None,
    models_dir: options.ModelsDir = None,
    workload: options.Workload = None,
    as_json: options.Json = False,
) -> int:
    """Say whether configs fit, and where the memory goes.

    Exits with 1 if any is too big, or else with 3 if any could not be verified.
    """
    with one_worker(), showing_progress() as progress:
        results = [
            gpufit.estimate(
                config,
                target_vram=target_vram,
                gpu=gpu,
                device=device,
                memory_fraction=memory_fraction,
                values=options.pairs(values, "--set"),
                keys=options.pairs(keys, "--key"),
                dialect=dialect,
                models_dir=models_dir,
                workload=workload,
                progress=progress,
            )
            for config in configs
        ]
    if as_json:
        print_json(results if len(results) > 1 else results[0])
    else:
        for position, result in enumerate(results):
            if position:
                say()
            _show(result)
    verdicts = {result.verdict for result in results}
    return 1 if "too_big" in verdicts else 3 if "unverified" in verdicts else 0


def _show(result: gpufit.Estimate) -> None:
    render.heading(result)
    if memory := result.memory:
        say(f"  needs {memory.required_mib:,} MiB: ", render.verdict(result))
        say()
        render.breakdown(memory)
        say()
        peaks = f"{memory.allocated_mib:,} MiB allocated, {memory.reserved_mib:,} MiB reserved"
        say(f"  On a roomy GPU torch would report: {peaks}.")
    else:
        say("  ", ("unverified", "yellow"))
    render.caveats(result)

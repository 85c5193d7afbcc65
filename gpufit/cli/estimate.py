from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument

import gpufit
from gpufit.cli import options, render
from gpufit.cli.comparisons import show_matrix
from gpufit.cli.output import print_json, say, showing_progress
from gpufit.estimation.tracer import one_worker

EXAMPLES = options.examples(
    "gpufit estimate train.yaml --gpu rtx-3060",
    "gpufit estimate small.yaml large.yaml --gpu 4050 --gpu t4",
)


def run(
    configs: Annotated[
        list[Path], Argument(metavar="CONFIG...", help="Training configs.", readable=False)
    ],
    *,
    gpus: options.Gpus = None,
    budget: options.Budget,
    reading: options.Reading,
    model: options.Model,
    as_json: options.Json = False,
) -> int:
    """Say whether configs fit, and where the memory goes.

    Several configs or GPUs give a matrix. Exits with 1 if any is too big, or else with 3 if any
    could not be verified.
    """
    with one_worker(), showing_progress() as progress:
        by_config = [
            gpufit.estimate(config, gpu=gpus or [], progress=progress, **budget, **reading, **model)
            for config in configs
        ]
    results = [result for row in by_config for result in row]
    if as_json:
        print_json(results if len(configs) > 1 or len(gpus or []) > 1 else results[0])
    elif len(results) > 1:
        show_matrix(by_config)
    else:
        _show(results[0])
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
        say(f"  On a GPU with memory to spare, torch would report: {peaks}.")
    else:
        say("  ", ("unverified", "yellow"))
    render.caveats(result.assumptions, result.warnings)

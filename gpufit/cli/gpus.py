from __future__ import annotations

from typing import Annotated

from typer import Option

import gpufit
from gpufit.cli import options
from gpufit.cli.output import Piece, print_json, say, say_table
from gpufit.devices import live_gpus

EXAMPLES = options.examples("gpufit gpus", "gpufit gpus --profiles")


def run(
    profiles: Annotated[
        bool, Option("--profiles", help="List the GPUs that --gpu knows instead.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List this machine's GPUs."""
    if profiles:
        _show_profiles(gpufit.known_gpus(), as_json)
        return
    found, warnings = live_gpus()
    if as_json:
        print_json(found)
    elif found:
        rows: list[list[Piece]] = [_header("#", "GPU", "total MiB", "free MiB", "capability", "")]
        for gpu in found:
            hidden = "" if gpu.visible else "hidden by CUDA_VISIBLE_DEVICES"
            sizes = f"{gpu.total_mib:,}", f"{gpu.free_mib:,}"
            rows.append([str(gpu.index), gpu.name, *sizes, gpu.capability or "?", hidden])
        say_table(rows, right=[2, 3, 4], indent=0)
    else:
        say("No NVIDIA GPU was found. To plan for one, pass --gpu or --target-vram;")
        say("`gpufit gpus --profiles` lists the names.")
    for warning in warnings:
        say(("warning: ", "yellow"), warning, to_stderr=True)


def _show_profiles(profiles: list[gpufit.Profile], as_json: bool) -> None:
    if as_json:
        print_json(profiles)
        return
    rows: list[list[Piece]] = [_header("--gpu", "total MiB", "usable MiB", "capability")]
    rows += [[p.name, f"{p.total_mib:,}", f"{p.usable_mib:,}", p.capability] for p in profiles]
    say_table(rows, right=[1, 2, 3], indent=0)


def _header(*names: str) -> list[Piece]:
    return [(name, "bold") for name in names]

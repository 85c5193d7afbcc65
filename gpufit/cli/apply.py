from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gpufit
from gpufit.cli import options, render
from gpufit.cli.output import print_json

EXAMPLES = options.examples("gpufit apply --backup", "gpufit apply train_t4_optimized.yaml")


def run(
    file: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]",
            help="An optimized copy, or its original. By default, the last copy made from this "
            "folder.",
            readable=False,
        ),
    ] = None,
    backup: options.Backup = True,
    force: Annotated[
        bool, Option("--force", help="Apply even if a file changed since optimize, or may have.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Put an optimized copy in place of its original.

    Of copies made together for several GPUs, it takes the one for this machine's GPU, or lists the
    choices. In a fresh clone it finds the copies by their names, and needs --force.
    """
    result = gpufit.apply(file, backup=backup, force=force)
    if as_json:
        print_json(result)
    else:
        render.applied(result)

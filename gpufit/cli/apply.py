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
            help="An optimized copy. By default, the last one made from this folder.",
            readable=False,
        ),
    ] = None,
    backup: options.Backup = True,
    force: Annotated[
        bool, Option("--force", help="Apply even if a file changed since optimize.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Put an optimized copy in place of its original."""
    result = gpufit.apply(file, backup=backup, force=force)
    if as_json:
        print_json(result)
    else:
        render.applied(result)

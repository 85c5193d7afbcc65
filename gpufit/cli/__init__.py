"""The command line: it parses, calls the API and renders. No other code prints."""

from __future__ import annotations

import signal
import sys
from typing import Annotated

import typer

from gpufit.cli import apply, estimate, gpus, inspect, optimize, restore, search
from gpufit.cli.failures import report_failure
from gpufit.cli.options import with_groups
from gpufit.cli.output import say
from gpufit.versions import installed

app = typer.Typer(
    help="Make a training config fit the GPU you have.",
    epilog="Example: gpufit optimize config.json --target-vram 5500",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (optimize, apply, restore, estimate, inspect, search, gpus):
    app.command(_command.__name__.rpartition(".")[2], epilog=_command.EXAMPLES)(
        with_groups(_command.run)
    )


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        say(f"gpufit {installed('gpufit')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that trials are cleaned up
    try:
        status = app(prog_name="gpufit", standalone_mode=False)
    except (Exception, KeyboardInterrupt) as error:
        status = report_failure(error, as_json="--json" in sys.argv[1:])
    sys.exit(status)

"""The command line: it parses, calls the API and renders. No other code prints."""

from __future__ import annotations

import gc
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from gpufit.cli.failures import report_failure, report_lost_output
from gpufit.cli.groups import with_groups
from gpufit.cli.output import say
from gpufit.cli.streams import guard_streams, lost_output
from gpufit.core.versions import installed

COMMANDS = ("optimize", "apply", "restore", "estimate", "inspect", "search", "gpus")


def main() -> None:
    guard_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that trials are cleaned up
    gc.set_threshold(100_000)  # imports and traces make many objects and few cycles
    try:
        status = _app(sys.argv[1:2])(prog_name="gpufit", standalone_mode=False)
    except (Exception, KeyboardInterrupt) as error:
        status = report_failure(error, as_json="--json" in sys.argv[1:])
    if failure := lost_output():
        status = report_lost_output(failure, status)
    gc.freeze()  # so that no time goes on collecting them at exit
    sys.exit(status)


def _app(first_argument: list[str]) -> typer.Typer:
    """The app, with only the command that is asked for: the others would take time to load."""
    app = typer.Typer(
        help="Make a training config fit the GPU you have.",
        epilog="Example: gpufit optimize config.json --target-vram 5500",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for name in [name for name in COMMANDS if name in first_argument] or COMMANDS:
        command = import_module(f"gpufit.cli.{name}")
        app.command(name, epilog=command.EXAMPLES)(with_groups(command.run))
    return app


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        say(f"gpufit {installed('gpufit')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())

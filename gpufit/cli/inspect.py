from __future__ import annotations

from dataclasses import replace

import gpufit
from gpufit.cli import options, render
from gpufit.cli.output import Piece, print_json, say
from gpufit.cli.tables import say_table
from gpufit.core.redaction import redacted
from gpufit.core.text import spelled

EXAMPLES = options.examples("gpufit inspect train.yaml")


def run(
    config: options.Config,
    reading: options.Reading,
    as_json: options.Json = False,
) -> None:
    """Show what gpufit reads in a config."""
    result = _without_secrets(gpufit.inspect(config, **reading))
    if as_json:
        print_json(result)
        return
    say((str(result.config), "bold"), f" is read as: {result.dialect}")
    say_table([_row(name, setting) for name, setting in result.settings.items()])
    render.warnings(result.warnings)


def _without_secrets(result: gpufit.Inspection) -> gpufit.Inspection:
    """The result as it may be shown. A model's URL, for one, may hold a password."""
    settings = dict(result.settings)
    for name, setting in result.settings.items():
        if isinstance(setting.value, str):
            settings[name] = replace(setting, value=redacted(setting.value))
    return replace(result, settings=settings, warnings=list(map(redacted, result.warnings)))


def _row(name: str, setting: gpufit.Setting) -> list[Piece]:
    origin = ("" if setting.value is None else "(default or derived)", "dim")
    return [name, spelled(setting.value, "-"), setting.key or origin]

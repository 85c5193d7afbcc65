"""The options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpufit.configs.hints import FACTS, SETTINGS
from gpufit.dialects import NAMES
from gpufit.errors import GpufitError

Config = Annotated[Path, Argument(help="A training config.", readable=False)]
TargetVram = Annotated[
    str | None,
    Option(metavar="SIZE", help="The memory to fit: 5500 (MiB), 5500MB or 5.5GB."),
]
Gpu = Annotated[
    str | None,
    Option(metavar="NAME", help='The GPU to fit: 4050, "RTX 4050", or a profile file.'),
]
Device = Annotated[
    int | None,
    Option(metavar="INDEX", help="The live GPU to fit, as `gpufit gpus` numbers it."),
]
MemoryFraction = Annotated[
    float | None,
    Option(metavar="F", help="Fit this share of the GPU's total memory, not what is free."),
]
Values = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help=f"Supply what the file omits: {', '.join(FACTS)}."),
]
Keys = Annotated[
    list[str] | None,
    Option(
        "--key",
        metavar="SETTING=PATH",
        help=f"Name the dotted key that holds a setting: {', '.join(SETTINGS)}.",
    ),
]
Dialect = Annotated[
    str | None,
    Option(metavar="NAME", help=f"Read the file as: {', '.join(NAMES)}."),
]
ModelsDir = Annotated[
    Path | None,
    Option(metavar="DIR", help="Look for <org>/<name>/config.json here before the hub."),
]
Workload = Annotated[
    str | None,
    Option(
        metavar="MODULE:FUNCTION",
        help="Trace your own model: a function that takes the config and returns a Workload.",
    ),
]
Backup = Annotated[bool, Option(help="Keep the original as CONFIG.backup.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]


def pairs(texts: list[str] | None, option: str) -> dict[str, str]:
    found = {}
    for text in texts or []:
        name, _, value = (part.strip() for part in text.partition("="))
        if not value:
            raise GpufitError(f'{option} is "{text}"', f"Write it as: {option} NAME=VALUE")
        found[name] = value
    return found


def examples(*commands: str) -> str:
    # \b keeps Click from filling the paragraph.
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)

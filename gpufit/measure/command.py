"""The user's own command, and a config for it that leaves the user's runs alone."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from gpufit.config.config import Config, Edits
from gpufit.config.references import leaves
from gpufit.core.errors import GpufitError
from gpufit.dialects.dialect import Setup
from gpufit.documents import KeyPath

PLACEHOLDER = "{config}"
OUTPUT_FOLDER = "output"

_OUTPUT = re.compile(
    r"(out|output|outputs|save|saving|log|logs|logging|exp|experiment|work|run|result|results"
    r"|defaultroot|tensorboard)(dir|directory|folder|path|root)|dirpath|explicitlogdir"
)
_CHECKPOINTS = re.compile(r"(checkpoint|checkpoints|ckpt)(dir|directory|folder)")
_SWITCH = re.compile(
    r"(auto)?resume(fromcheckpoints?|from|ifexists|training)?|pushtohub|loadbestmodelatend"
    r"|(use|enable)?(wandb|mlflow|comet|neptune|tensorboard)|wandbproject|hubmodelid"
    r"|createwandblogger"
)
_WORKERS = re.compile(r"(dataloader|loader)?(num|n)?workers")


def split_command(command: str | Sequence[str]) -> list[str]:
    try:
        words = shlex.split(command, posix=os.name != "nt") if isinstance(command, str) else command
    except ValueError as error:
        raise GpufitError(f"--run cannot be split: {error}", "Check its quotes.") from None
    words = [word.strip('"') if os.name == "nt" else word for word in words]
    if not any(PLACEHOLDER in word for word in words):
        raise GpufitError(
            f"--run has no {PLACEHOLDER}, so the command would never see a trial's batch",
            f'Put it where the path goes: --run "python train.py --config {PLACEHOLDER}"',
        )
    if operators := {"&&", "||", "|", ";", ">", "<"}.intersection(words):
        hint = "Put the steps in a script, and run that."
        raise GpufitError(f"--run is not given to a shell, so {min(operators)} means nothing", hint)
    return words


def starts_ranks(words: list[str]) -> bool:
    launchers = ("torchrun", "torch.distributed.run", "accelerate", "deepspeed")
    return any(Path(word).name.removesuffix(".exe") in launchers for word in words)


def redirections(setup: Setup, folder: Path) -> Edits:
    """Outputs go to `folder`, and saving, resuming, trackers and pushes to a hub are off."""
    config, changes = setup.config, dict[KeyPath, object]()
    # Where a file has no other place for its output, its checkpoint folder is not an input.
    names = {key: _plain(key) for key, _ in leaves(config.document.data)}
    outputs = [key for key, name in names.items() if _OUTPUT.fullmatch(name)]
    outputs = outputs or [key for key, name in names.items() if _CHECKPOINTS.fullmatch(name)]
    for key in outputs:
        if isinstance(config.get(key), str):
            changes[config.origin(key)] = str(folder / OUTPUT_FOLDER)
    for key, name in names.items():
        if _SWITCH.fullmatch(name) and config.is_on(key):
            empty = "" if config.document.path.suffix.lower() == ".toml" else None
            changes[config.origin(key)] = False if config.is_flag(key) else empty
    return {
        **changes,
        **config.edits_for(setup.dialect.trial_overrides(setup, folder / OUTPUT_FOLDER)),
    }


def workers_key(config: Config) -> KeyPath | None:
    """The key for the number of data loading processes, of training if there are several."""
    keys = [
        key
        for key, value in leaves(config.document.data)
        if _WORKERS.fullmatch(_plain(key)) and type(value) is int
    ]
    return min(keys, key=lambda key: "train" not in str(key).lower(), default=None)


def _plain(key: KeyPath) -> str:
    return re.sub(r"[^a-z]", "", str(key[-1]).lower())

"""The user's own command."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from gpufit.config.config import Config
from gpufit.config.references import leaves
from gpufit.core.errors import GpufitError
from gpufit.core.text import as_argument
from gpufit.dialects.dialect import Setup
from gpufit.documents import KeyPath

PLACEHOLDER = "{config}"
BATCH = "{batch}"

_LAUNCHERS = """torchrun torch.distributed.run torch.distributed.launch accelerate deepspeed
accelerate.commands.launch deepspeed.launcher.runner""".split()
# The options of torchrun, deepspeed and accelerate.
_RANKS = re.compile(r"--(?:nproc[-_]per[-_]node|num[-_]gpus|num[-_]processes)[= ](\d{1,4})\b")
_WORKERS = re.compile(r"(dataloader|loader)?(num|n)?workers")


def split_command(command: str | Sequence[str], *, virtual: bool = False) -> list[str]:
    """A virtual run finds each candidate at the config's own path, and needs no placeholder."""
    try:
        words = shlex.split(command, posix=os.name != "nt") if isinstance(command, str) else command
    except ValueError as error:
        raise GpufitError(f"--run cannot be split: {error}", "Check its quotes.") from None
    words = [word.strip('"') if os.name == "nt" else word for word in words]
    if not (virtual and words) and not any(PLACEHOLDER in w or BATCH in w for w in words):
        raise no_placeholder()
    if operators := {"&&", "||", "|", ";", ">", "<"}.intersection(words):
        hint = "Put the steps in a script, and run that."
        raise GpufitError(f"--run is not given to a shell, so {min(operators)} means nothing", hint)
    return words


def no_placeholder(finding: str = "") -> GpufitError:
    return GpufitError(
        f"--run has no {PLACEHOLDER}{finding}, so the command would never see a trial's batch",
        f'Put it where the path goes: --run "python train.py --config {PLACEHOLDER}"',
    )


def same_memory(setup: Setup, one: int, other: int) -> tuple[str, str]:
    """Returns the message and the hint for two batches that made no difference."""
    return (
        f"batches {one} and {other} took exactly the same memory",
        f"The script ignores {setup.keys.name('micro_batch')} in the config that it is given, or "
        "has too few samples: check --key, or give --dataset-size.",
    )


def filled_in(words: Sequence[str], config: Path, micro_batch: int | None) -> list[str]:
    path = as_argument(str(config))
    return [word.replace(BATCH, str(micro_batch)).replace(PLACEHOLDER, path) for word in words]


def starts_ranks(words: Sequence[str]) -> bool:
    is_launcher = any(Path(word).name.removesuffix(".exe") in _LAUNCHERS for word in words)
    return is_launcher or any(re.match("--nproc[-_]per[-_]node", word) for word in words)


def stated_ranks(words: Sequence[str]) -> int | None:
    """Return the number of processes that the command tells its launcher to start."""
    found = _RANKS.search(" ".join(words)) if starts_ranks(words) else None
    return int(found[1]) if found else None


def workers_key(config: Config) -> KeyPath | None:
    """The key for the number of data loading processes, of training if there are several."""
    keys = [
        key
        for key, value in leaves(config.stated)
        if _WORKERS.fullmatch(_plain(key)) and type(value) is int
    ]
    return min(keys, key=lambda key: "train" not in str(key).lower(), default=None)


def _plain(key: KeyPath) -> str:
    return re.sub(r"[^a-z]", "", str(key[-1]).lower())

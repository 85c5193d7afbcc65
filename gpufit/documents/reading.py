"""The bytes of a file, whatever its path leads to: never too many, and never an endless wait."""

from __future__ import annotations

import os
import select
import sys
from pathlib import Path

from gpufit.core.errors import GpufitError

MAX_SIZE_MIB = 4
MAX_NOTEBOOK_MIB = 256  # with its outputs. Its code has the usual limit
PIPE_WAIT_SECONDS = 3


def read_limited(path: Path) -> bytes:
    """Raises OSError as `open` does."""
    if sys.platform != "win32" and path.is_fifo():
        return within_limit(_read_pipe(path), path)
    with path.open("rb") as file:
        return within_limit(file.read(_limit_mib(path) * 2**20 + 1), path)


def within_limit(raw: bytes, path: Path) -> bytes:
    if len(raw) > _limit_mib(path) * 2**20:
        raise GpufitError(
            f"the file is larger than {_limit_mib(path)} MiB, too large for a config",
            "Give the file with the settings, not the weights or the data.",
            file=path,
        )
    return raw


def _limit_mib(path: Path) -> int:
    return MAX_NOTEBOOK_MIB if path.suffix.lower() == ".ipynb" else MAX_SIZE_MIB


def _read_pipe(path: Path) -> bytes:
    """A writer may be as slow as it likes, but a plain `open` would wait for ever for none."""
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        select.select([pipe], [], [], PIPE_WAIT_SECONDS)
        os.set_blocking(pipe.fileno(), True)
        if raw := pipe.read(_limit_mib(path) * 2**20 + 1):
            return raw
    raise GpufitError(
        "the file is a pipe that nothing writes to",
        "Start the program that writes to it first, or give an ordinary file.",
        file=path,
    )

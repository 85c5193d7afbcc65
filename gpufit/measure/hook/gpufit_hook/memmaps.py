"""Keep a large dataset from being copied because `np.memmap` opens it for update by default."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

SMALLEST_DATASET_BYTES = 1 << 26


def map_datasets_privately(started: float, numpy: Any) -> None:
    """What a process writes to such a map is then seen by that process alone."""
    create = numpy.memmap.__new__

    def new(
        cls: Any, filename: Any, dtype: Any = "uint8", mode: str = "r+", *args: Any, **kwargs: Any
    ) -> Any:
        if mode in ("r+", "readwrite") and _is_dataset(filename, started):
            with suppress(OSError):  # Linux refuses a private map that is larger than the memory
                return create(cls, filename, dtype, "c", *args, **kwargs)
            mode = "r"
        return create(cls, filename, dtype, mode, *args, **kwargs)

    numpy.memmap.__new__ = staticmethod(new)


def _is_dataset(filename: Any, started: float) -> bool:
    try:
        status = Path(os.fsdecode(filename)).stat()
    except (OSError, TypeError):
        return False
    return status.st_size >= SMALLEST_DATASET_BYTES and status.st_mtime < started

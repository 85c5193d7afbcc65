"""Hide the real GPUs from the driver, where their devices cannot be, and not from Python.

The driver reads CUDA_VISIBLE_DEVICES from the C environment, and libraries from `os.environ`.
"""

from __future__ import annotations

import os
from typing import Any

NO_GPU = "-1,hidden-by-gpufit"  # the driver reads no further than the first invalid index

_VARIABLE = "CUDA_VISIBLE_DEVICES"
_CHOSEN = "GPUFIT_VISIBLE_DEVICES"  # what the program has set, for its children


def hide_real_gpus() -> None:
    putenv, unsetenv = os.putenv, os.unsetenv

    def put(name: Any, value: Any) -> None:
        putenv(_CHOSEN if os.fsdecode(name) == _VARIABLE else name, value)

    def unset(name: Any) -> None:
        unsetenv(_CHOSEN if os.fsdecode(name) == _VARIABLE else name)

    chosen = os.environ.pop(_VARIABLE, None)
    inherited = os.environ.pop(_CHOSEN, None)
    putenv(_VARIABLE, NO_GPU)
    os.putenv, os.unsetenv = put, unset
    if (chosen := inherited if chosen == NO_GPU else chosen) is not None:
        os.environ[_VARIABLE] = chosen

"""bitsandbytes allocates in Python and computes in a native library, which is left out."""

from __future__ import annotations

import logging
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.device.foreign import forget_pointed_at


class _Library:
    compiled_with_cuda = True

    def __getattr__(self, name: str) -> Callable[..., int]:
        def succeed(*args: Any) -> int:
            forget_pointed_at(args)
            return 0

        vars(self)[name] = succeed  # its callers set `restype` on it
        return succeed


def silence_loading(_: ModuleType) -> None:
    """Without CUDA's runtime its library fails to load, and it logs that with a traceback."""
    logging.getLogger("bitsandbytes.cextension").disabled = True


def adapt_library(module: ModuleType) -> None:
    vars(module)["lib"] = _Library()


def adapt_paging(module: ModuleType) -> None:
    """Paged optimizers ask the CUDA runtime for managed memory."""
    vars(module).update(get_paged=_get_paged, fill=_nothing, prefetch_tensor=_nothing)


def _get_paged(*shape: int, dtype: torch.dtype = torch.float32, device: Any = None) -> Any:
    state = torch.empty(shape, dtype=dtype, device="cpu")  # never written
    vars(state).update(is_paged=True, page_deviceid=0)
    channel.paged_bytes += state.nbytes
    return state


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None

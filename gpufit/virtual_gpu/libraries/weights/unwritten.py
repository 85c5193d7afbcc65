"""Weights that take addresses on the host and no memory, since nothing is ever written to them.

They read as zeros. The mark is on the storage, so that views and `.data` have it too, and it
stays with a weight that goes to the GPU and back.
"""

from __future__ import annotations

import mmap
import platform
import sys
from collections.abc import Sequence
from typing import Any

import torch

from gpufit.virtual_gpu.device.tensors import memory_of
from gpufit.virtual_gpu.device.values import is_guessed

MOST_WRITTEN = 1 << 14  # elements; biases and norms keep their values, and LoRA's matrices do not

_STATE = ("weights", "gradients", "optimizer")
_MARK = "_gpufit_unwritten"
# Without MAP_NORESERVE, Linux refuses a mapping that is larger than its memory, and to fork a
# process that has one. Python names the flag from 3.13 on; the numbers are from <sys/mman.h>.
_NO_RESERVE = 0 if sys.platform != "linux" else 0x40 if "ppc" in platform.machine() else 0x4000


def map_bytes(size: int, descriptor: int = -1) -> torch.Tensor:
    """Zeros, or a private copy of a file, which take memory only where they are used."""
    if sys.platform == "win32":
        mapping = mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY)
    else:
        mapping = mmap.mmap(descriptor, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    return torch.frombuffer(mapping, dtype=torch.uint8)


def lazy_zeros(
    shape: Sequence[int], dtype: torch.dtype, stride: Sequence[int] | None = None
) -> torch.Tensor:
    """An ordinary tensor on the host, without the mark."""
    stride = stride or _contiguous(shape)
    elements = 1 + sum((length - 1) * step for length, step in zip(shape, stride, strict=True))
    storage = map_bytes(elements * dtype.itemsize).untyped_storage()
    return view_of(storage, dtype, 0, shape, stride)


def view_of(storage: torch.UntypedStorage, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    """`layout` is the offset, the shape and the stride."""
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)


def new(shape: Sequence[int], dtype: torch.dtype, device: Any = "cpu") -> torch.Tensor:
    if torch.device(device).type == "cpu":
        return marked(lazy_zeros(shape, dtype))
    return marked(torch.empty(tuple(shape), dtype=dtype, device=device))


def like(tensor: torch.Tensor) -> torch.Tensor:
    """On the host, and laid out as `tensor`, which has no gaps."""
    return marked(lazy_zeros(tensor.shape, tensor.dtype, tensor.stride()))


def on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def marked(tensor: torch.Tensor) -> torch.Tensor:
    mark_storage(tensor.untyped_storage())
    return tensor


def mark_storage(storage: torch.UntypedStorage) -> None:
    setattr(storage, _MARK, True)


def has_mark(storage: torch.UntypedStorage) -> bool:
    return hasattr(storage, _MARK)


def is_large(value: Any) -> bool:
    """Other subclasses, such as DTensor, keep their data in plain tensors of their own."""
    kind = type(value)
    if kind is not torch.Tensor and not issubclass(kind, torch.nn.Parameter):
        return False
    if torch.nn.parameter.is_lazy(value):
        return False
    return value.numel() > MOST_WRITTEN and torch._C._has_storage(value) and not value.is_nested


def is_unwritten(value: Any) -> bool:
    """It has the mark, or is some of the training's state on the GPU."""
    if not is_large(value):
        return False
    if has_mark(value.untyped_storage()):
        return True
    return value.is_cuda and memory_of(value).category in _STATE and is_guessed(value)


def is_unwritten_on_host(value: Any) -> bool:
    return is_large(value) and value.is_cpu and has_mark(value.untyped_storage())


def has_no_values(value: Any) -> bool:
    """It is large, and there is nothing in it to save."""
    return is_unwritten(value) or (is_large(value) and value.is_cuda and is_guessed(value))


def _contiguous(shape: Sequence[int]) -> list[int]:
    stride = [1]
    for length in reversed(shape):
        stride.insert(0, stride[0] * length)
    return stride[1:]

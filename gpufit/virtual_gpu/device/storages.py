"""Storage methods that go straight to CUDA's allocator: deepcopy, torch.load and FSDP use them."""

from __future__ import annotations

from typing import Any

import torch

from gpufit.virtual_gpu.device.meter import meter
from gpufit.virtual_gpu.device.tensors import memory_in, new_storage

_Base: Any = torch._C.StorageBase


def install() -> None:
    storage: Any = torch.UntypedStorage
    storage.__new__ = staticmethod(_new)
    storage.resize_ = _resize
    storage.nbytes = storage.size = _size


def _new(cls: type, *args: Any, **options: Any) -> Any:
    if "cuda" not in str(options.get("device")):
        return _Base.__new__(cls, *args, **options)
    storage = new_storage(args[0] if args else 0, meter.category)
    memory_in(storage).known = True
    return storage


def _resize(storage: torch.UntypedStorage, size: int) -> Any:
    """Only the ledger sees it. To C++ the storage keeps its first size, which FSDP returns to."""
    if storage.device.type != "cuda":
        return _Base.resize_(storage, size)
    memory_in(storage).forget()
    memory_in(storage).resize(size, "weights")
    return storage


def _size(storage: torch.UntypedStorage) -> Any:
    return memory_in(storage).size if storage.device.type == "cuda" else _Base.nbytes(storage)

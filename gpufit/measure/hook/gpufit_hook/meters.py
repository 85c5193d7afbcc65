"""Cap a device's memory, and read its use. This is all that differs between CUDA and the CPU."""

from __future__ import annotations

import io
import os
import re
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# What an operation may take besides tensors: a kernel's scratch space, and its threads' stacks.
SCRATCH_BYTES = (256 + 16 * (os.cpu_count() or 1)) << 20
# From c10's alloc_cpu.cpp, from C++ and from oneDNN. torch gives these no type of their own.
_REFUSED = re.compile(r"DefaultCPUAllocator|bad_alloc|could not create a (primitive$|memory)")


class CudaMeter:
    def __init__(self, cap: int) -> None:
        self._peak = self._reserved = 0
        torch.cuda._lazy_call(partial(self._set_cap, cap))
        # A script that resets the counters for its own logs must not hide its peak.
        self._reset = torch.cuda.memory.reset_peak_memory_stats
        for module in (torch.cuda, torch.cuda.memory, getattr(torch, "accelerator", torch.cuda)):
            setattr(module, "reset_peak_memory_stats", self._fold)  # noqa: B010

    @staticmethod
    def _set_cap(cap: int) -> None:
        for device in range(torch.cuda.device_count()):
            total = torch.cuda.get_device_properties(device).total_memory
            torch.cuda.set_per_process_memory_fraction(min(cap / total, 0.999), device)

    def _fold(self, device: Any = None) -> None:
        if torch.cuda.is_initialized():
            self._peak = max(self._peak, torch.cuda.max_memory_allocated())
            self._reserved = max(self._reserved, torch.cuda.max_memory_reserved())
            self._reset(device)

    def take_peak(self) -> int:
        """The peak since this was last asked."""
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # so that a step's time is its own
        self._fold()
        peak, self._peak = self._peak, 0
        return peak

    def allocated(self) -> int:
        return torch.cuda.memory_allocated()

    def reserved(self) -> int:
        return self._reserved


class CpuMeter(TorchDispatchMode):
    """Counts every storage that an operation touches, for as long as it lives."""

    def __init__(self, cap: int | None) -> None:
        """With no cap nothing is counted, since counting slows the steps that are timed."""
        super().__init__()
        self._cap = cap
        self._alive: dict[int, Any] = {}
        self._bytes = self._peak = self._highest = 0
        if cap is not None:
            self.__enter__()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would first import it, in the middle of another import

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A loader's worker inherits the meter, but prepares data that a GPU would not yet hold.
        if not self._cap or torch.utils.data.get_worker_info():
            return func(*args, **(kwargs or {}))
        with _allocating_at_most(self._cap - self._bytes + SCRATCH_BYTES):
            result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves((args, result)):
            if type(tensor) in _PLAIN and tensor.is_cpu and tensor.layout == torch.strided:
                self._follow(tensor.untyped_storage())
        self._peak = max(self._peak, self._bytes)
        if self._bytes > self._cap:
            raise torch.cuda.OutOfMemoryError(f"over the cap of {self._cap} bytes")
        return result

    def _follow(self, storage: Any) -> None:
        key, size = storage._cdata, storage.nbytes()
        if key not in self._alive and size:
            self._bytes += size
            self._alive[key] = weakref.ref(storage, partial(self._free, key, size))

    def _free(self, key: int, size: int, _: object) -> None:
        self._bytes -= size
        del self._alive[key]

    def take_peak(self) -> int:
        peak, self._peak = self._peak, self._bytes
        self._highest = max(self._highest, peak)
        return peak

    def allocated(self) -> int:
        return self._bytes

    def reserved(self) -> int:
        return self._highest


_PLAIN = (torch.Tensor, torch.nn.Parameter)


@contextmanager
def _allocating_at_most(size: int) -> Iterator[None]:
    """Have the system refuse more, so that a huge tensor is never made. Only Linux can."""
    if sys.platform != "linux":
        yield
        return
    import resource

    limits = resource.getrlimit(resource.RLIMIT_DATA)
    with io.FileIO("/proc/self/statm") as statistics:
        limit = int(statistics.read().split()[5]) * resource.getpagesize() + size
    limit = min([limit, *(given for given in limits if given != resource.RLIM_INFINITY)])
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limits[1]))
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not _REFUSED.search(str(error)):
            raise
    else:
        return
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
    raise torch.cuda.OutOfMemoryError(f"an operation needs over {size} bytes")

"""Plain tensors on cuda:0 whose data pointer is made up. Its high bits lead to a `Memory`."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import torch

from gpufit.estimation.trace import Category
from gpufit.virtual_gpu.device.meter import meter

aten = torch.ops.aten

GPU = torch.device("cuda", 0)
# The CPU kernels of views and of set_ touch only metadata, so they serve for any device.
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

_SPAN_BITS = 38  # 256 GiB of addresses for each storage
_FIRST_NUMBER = 1 << 19  # above every address that a process can map
_DLPACK_CUDA = 2

_numbers = itertools.count(_FIRST_NUMBER)
_alive: weakref.WeakValueDictionary[int, Memory] = weakref.WeakValueDictionary()


class Memory:
    """One storage: its block in the ledger, and what is known of its contents."""

    block: int | None = None
    size = 0
    writes = 0  # of unknown contents
    known = False  # the contents are in `twin`, or have not been written yet
    twin: torch.UntypedStorage | None = None
    guessed = False  # the contents derive from made-up values
    uniform: bool | None = None  # every element of a mask is taken to be this
    make_up: Callable[[], torch.Tensor] | None = None  # contents that the program can work with

    def resize(self, size: int, category: Category) -> None:
        old = self.block
        self.block, self.size = meter.allocate(size, category) if size else None, size
        if old is not None:
            meter.free(old)

    def forget(self) -> None:
        self.writes += 1
        self.known = self.guessed = False
        self.twin = self.uniform = self.make_up = None

    def label(self, category: Category) -> None:
        if self.block is not None:
            meter.categories[self.block] = category

    @property
    def category(self) -> Category | None:
        return None if self.block is None else meter.categories[self.block]

    def __del__(self, free: Callable[[int], None] = meter.free) -> None:
        if self.block is not None:
            free(self.block)  # bound early, since modules are emptied when Python ends


class Layout(NamedTuple):
    offset: int
    shape: Sequence[int]
    stride: Sequence[int]
    dtype: torch.dtype
    storage_bytes: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        size = tensor.untyped_storage().nbytes()
        return cls(int(tensor.storage_offset()), tensor.shape, tensor.stride(), tensor.dtype, size)


def new_storage(size: int, category: Category) -> torch.UntypedStorage:
    memory, number = Memory(), next(_numbers)
    memory.resize(size, category)
    _alive[number] = memory
    storage: Any = torch._C._construct_storage_from_data_pointer(number << _SPAN_BITS, GPU, size)
    storage.memory = memory  # torch keeps this Python object for as long as the storage
    return cast("torch.UntypedStorage", storage)


def new_tensor(layout: Layout) -> torch.Tensor:
    tensor: torch.Tensor = aten.alias.default.redispatch(CPU_KERNEL, _blank(layout.dtype))
    _set(tensor, new_storage(layout.storage_bytes, meter.classify(layout.shape)), layout)
    return tensor


def reshape_in_place(tensor: torch.Tensor, layout: Layout) -> None:
    """As resize_ does, but other views of a storage that grows do not follow it."""
    storage = tensor.untyped_storage()
    if storage.nbytes() < layout.storage_bytes:
        was_blank = not storage.nbytes()
        storage = new_storage(layout.storage_bytes, meter.classify(layout.shape))
        memory_in(storage).known = was_blank
    _set(tensor, storage, layout)


def _set(tensor: torch.Tensor, storage: torch.UntypedStorage, layout: Layout) -> None:
    aten.set_.source_Storage_storage_offset.redispatch(CPU_KERNEL, tensor, storage, *layout[:3])


@cache
def _blank(dtype: torch.dtype) -> torch.Tensor:
    """An empty CUDA tensor. DLPack is the one way to get it without an allocator."""
    with torch.inference_mode(False):
        capsule = torch._C._to_dlpack(torch.empty(0, dtype=torch.uint8, device="cpu"))
        unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        # A DLTensor begins with its data pointer, and then has its device's type.
        ctypes.c_int32.from_address(address + ctypes.sizeof(ctypes.c_void_p)).value = _DLPACK_CUDA
        blank: torch.Tensor = aten.view.dtype.redispatch(
            CPU_KERNEL, torch._C._from_dlpack(capsule), dtype
        )
    return blank


def memory_of(tensor: torch.Tensor) -> Memory:
    return memory_in(tensor.untyped_storage())


def memory_in(storage: torch.UntypedStorage) -> Memory:
    return memory_at(storage.data_ptr()) or Memory()


def memory_at(address: int) -> Memory | None:
    return _alive.get(address >> _SPAN_BITS)


def on_gpu(value: Any, found: list[torch.Tensor] | None = None) -> list[torch.Tensor]:
    """The CUDA tensors in nested lists and tuples."""
    found = [] if found is None else found
    if isinstance(value, torch.Tensor):
        if value.is_cuda:
            found.append(value)
    elif isinstance(value, (list, tuple)):
        for item in value:
            on_gpu(item, found)
    return found


def moved(value: Any, device: str, stand_in: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Arguments with `stand_in(tensor)` for each CUDA tensor, and `device` for each device."""
    if isinstance(value, torch.Tensor):
        return stand_in(value) if value.is_cuda else value
    if isinstance(value, torch.device):
        return torch.device(device)
    if type(value) in (list, tuple):
        return type(value)([moved(item, device, stand_in) for item in value])
    if isinstance(value, dict):
        return {key: moved(item, device, stand_in) for key, item in value.items()}
    return value

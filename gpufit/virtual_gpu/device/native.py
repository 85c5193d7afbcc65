"""Give torch's C++ side a CUDA device guard and CUDA hooks that need no driver.

Autograd, streams and lazy initialisation all go through these two objects. The order of their
virtual functions is read from the headers that come with torch.
"""

from __future__ import annotations

import ctypes
import re
from pathlib import Path

import torch

from gpufit.virtual_gpu.device import abi

_CPU, _CUDA = 0, 1  # c10::DeviceType

# A function without a result may return either number.
_GUARD_ONE = """type deviceCount getDevice exchangeDevice getStream getDefaultStream getNewStream
getStreamFromGlobalPool exchangeStream queryStream queryEvent"""
_GUARD_ZERO = """record block synchronizeStream synchronizeEvent synchronizeDevice
getStreamNativeHandle"""
# DDP asserts isPinnedPtr of what it has pinned.
_HOOKS_ONE = """isBuilt isAvailable hasCUDA hasPrimaryContext deviceCount getNumGPUs isPinnedPtr
getDeviceFromPtr"""
_HOOKS_ZERO = """getCurrentDevice current_device exchangeDevice maybeExchangeDevice hasCuDNN
compiledWithCuDNN init initCUDA setCurrentDevice deviceSynchronize"""


def install() -> None:
    one, zero = abi.function_returning(1), abi.function_returning(0)

    def constants(ones: str, zeros: str) -> dict[str, int]:
        return dict.fromkeys(ones.split(), one) | dict.fromkeys(zeros.split(), zero)

    guards = (ctypes.c_size_t * 2).from_address(abi.address_of("guards"))
    guard = abi.copy_of(guards[_CPU])
    slots = _slots("c10/core/impl/DeviceGuardImplInterface.h")
    abi.override(guard, slots, constants(_GUARD_ONE, _GUARD_ZERO))
    guards[_CUDA] = guard

    hooks = ctypes.CFUNCTYPE(ctypes.c_void_p)(abi.address_of("cuda_hooks"))()
    slots = _slots("ATen/detail/AcceleratorHooksInterface.h", "ATen/detail/CUDAHooksInterface.h")
    as_on_the_cpu = {
        "getPinnedMemoryAllocator": abi.address_of("cpu_allocator"),
        "getDefaultGenerator": abi.address_of("cpu_generator"),
        "getDefaultCUDAGenerator": abi.address_of("cpu_generator"),
        "getNewGenerator": abi.address_of("new_cpu_generator"),
    }
    abi.override(hooks, slots, constants(_HOOKS_ONE, _HOOKS_ZERO) | as_on_the_cpu)


def _slots(*headers: str) -> list[str]:
    """The functions that a class and its subclasses declare virtual, in order."""
    slots: list[str] = []
    for header in headers:
        text = Path(torch.__file__).parent.joinpath("include", header).read_text(encoding="utf-8")
        text = re.sub(r"/\*.*?\*/|//[^\n]*|#ifdef USE_ROCM.*?#endif", "", text, flags=re.S)
        for name in re.findall(r"\bvirtual\b[^(;]*?(~?\w+)\s*\(", text):
            slots += [name] * (abi.DESTRUCTOR_SLOTS if name.startswith("~") else 1)
    return slots

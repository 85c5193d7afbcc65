"""All that is particular to a platform: how torch's C++ objects are found and changed there.

Linux and macOS share the Itanium C++ ABI. Windows has another, which is not supported.
"""

from __future__ import annotations

import ctypes
import mmap
import platform
import sys
from pathlib import Path

import torch

# A function that returns the number given, with zero in the second register of the result.
_RETURN = {
    "x86_64": lambda number: f"b8 {number:02x} 00 00 00  31 d2  c3",  # mov eax; xor edx; ret
    "aarch64": lambda number: f"{number << 5:02x} 00 80 d2  01 00 80 d2  c0 03 5f d6",  # x0; x1
}
_RETURN["arm64"] = _RETURN["aarch64"]
_LIBRARY_NAMES = {"linux": "lib{}.so", "darwin": "lib{}.dylib"}

SYMBOLS = {
    "guards": ("c10", "_ZN3c104impl26device_guard_impl_registryE"),
    "cpu_allocator": ("c10", "_ZN3c1015GetCPUAllocatorEv"),
    "cuda_hooks": ("torch_cpu", "_ZN2at6detail12getCUDAHooksEv"),
    "cpu_generator": ("torch_cpu", "_ZN2at6detail22getDefaultCPUGeneratorEv"),
    "new_cpu_generator": (
        "torch_cpu",
        f"_ZN2at6detail18createCPUGeneratorE{'y' if sys.platform == 'darwin' else 'm'}",
    ),
}
DESTRUCTOR_SLOTS = 2
_PREFIX = 2  # words before a vtable's first slot: the offset to the top, and the type
_WORD = ctypes.sizeof(ctypes.c_void_p)

_kept: list[object] = []  # C++ holds pointers into these, until the process is gone
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept))


def check() -> None:
    if sys.platform not in _LIBRARY_NAMES or platform.machine() not in _RETURN:
        advice = " (it does under WSL 2)" if sys.platform == "win32" else ""
        raise OSError(f"it does not work on {platform.system()} {platform.machine()}{advice}")


def address_of(name: str) -> int:
    library, symbol = SYMBOLS[name]
    path = Path(torch.__file__).parent / "lib" / _LIBRARY_NAMES[sys.platform].format(library)
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(str(path)), symbol))


def function_returning(number: int) -> int:
    """The address of native code for 0 or 1. As a Device 1 is cuda:0, and as a Stream its default.

    A ctypes callback would not do: it takes the GIL, and cannot return two registers.
    """
    page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    page.write(bytes.fromhex(_RETURN[platform.machine()](number)))
    _kept.append(page)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    access = mmap.PROT_READ | mmap.PROT_EXEC
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), mmap.PAGESIZE, access):
        raise OSError("this system lets no program make executable memory")
    return address


def override(address: int, slots: list[str], functions: dict[str, int]) -> None:
    """Replace virtual functions of one object by name. `slots` names them all, in order."""
    pointer = ctypes.c_void_p.from_address(address)
    table_type = ctypes.c_void_p * (_PREFIX + len(slots))
    table = table_type.from_buffer_copy(
        table_type.from_address((pointer.value or 0) - _PREFIX * _WORD)
    )
    for position, name in enumerate(slots, _PREFIX):
        table[position] = functions.get(name, table[position])
    _kept.append(table)
    pointer.value = ctypes.addressof(table) + _PREFIX * _WORD


def copy_of(address: int) -> int:
    """The address of a copy of an object that has virtual functions and no data."""
    _kept.append(copy := ctypes.c_void_p(ctypes.c_void_p.from_address(address).value))
    return ctypes.addressof(copy)

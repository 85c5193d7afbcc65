"""Calls into Linux that Python's `os` lacks."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import partial

_libc = ctypes.CDLL(None, use_errno=True)

# From asm-generic/unistd.h. Calls this new have one number on every architecture.
_NUMBERS = {
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}


def call(name: str, *arguments: int | bytes | None) -> int:
    """Return the result of a function of libc, or of a system call that older ones lack."""
    return checked(name, prepare(name, *arguments)())


def prepare(name: str, *arguments: int | bytes | None) -> Callable[..., int]:
    """Return the function with its first arguments, for a call that is made many times."""
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    if name in _NUMBERS:
        return partial(_libc.syscall, ctypes.c_long(_NUMBERS[name]), *values)
    return partial(getattr(_libc, name), *values)


def checked(name: str, result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result

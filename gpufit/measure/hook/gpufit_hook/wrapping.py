"""Put a guard in front of a function, so that the program cannot tell the difference."""

from __future__ import annotations

import os
import sys
from functools import update_wrapper
from typing import Any

# Where the standard library holds references of its own: pathlib before 3.11, and glob in 3.13.
_HOLDERS = (("pathlib", "_normal_accessor"), ("glob", "_StringGlobber"))
_ALIASES = (("bz2", "_builtin_open"), ("tokenize", "_builtin_open"), ("tarfile", "bltn_open"))
_ABILITIES = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks)


def wrap_everywhere(owner: Any, name: str, guard: Any) -> None:
    """Wrap a function of the standard library, also where that has already taken it."""
    if not (function := getattr(owner, name, None)):
        return
    wrap(owner, name, guard)
    holders = [(getattr(sys.modules.get(module), held, None), name) for module, held in _HOLDERS]
    holders += [(sys.modules.get(module), alias) for module, alias in _ALIASES]
    for holder, alias in holders:
        if getattr(holder, alias, None) is function:
            setattr(holder, alias, getattr(owner, name))
    for functions in _ABILITIES:
        if function in functions:
            functions.add(getattr(owner, name))


def wrap(owner: Any, name: str, guard: Any) -> None:
    """Send calls of a function to `guard`, which takes the function and then its arguments."""
    if hasattr(owner, name):
        setattr(owner, name, _Guarded(owner, name, guard))


def wrap_method(owner: Any, name: str, guard: Any) -> None:
    if method := getattr(owner, name, None):
        setattr(owner, name, lambda *args, **kwargs: guard(method, *args, **kwargs))


class _Guarded:
    """Like a built-in function, and unlike a closure, it does not bind when a class holds it."""

    def __init__(self, owner: Any, name: str, guard: Any) -> None:
        self._function, self._guard, self._name = getattr(owner, name), guard, name
        update_wrapper(self, self._function)
        self.__module__ = owner.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._guard(self._function, *args, **kwargs)

    def __reduce__(self) -> str:
        return self._name  # so it is pickled by name, as a function is

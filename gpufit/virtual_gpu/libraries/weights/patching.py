"""Replace a library's function. The replacement gets the original as its first argument."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpufit.virtual_gpu.channel import channel


def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    found = inspect.getattr_static(owner, name)
    takes_class = isinstance(found, classmethod)
    original = found.__func__ if takes_class else getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    if isinstance(found, classmethod | staticmethod):
        setattr(owner, name, type(found)(wrapper))
    else:
        setattr(owner, name, wrapper)


def note_unread_weights() -> None:
    channel.assume("Pretrained weights were neither downloaded nor read: only their shapes count.")


@contextmanager
def loading(name: object) -> Iterator[None]:
    channel.show_progress(f"Loading {name}")
    yield
    note_unread_weights()
    channel.show_progress(f"Loaded {name}")

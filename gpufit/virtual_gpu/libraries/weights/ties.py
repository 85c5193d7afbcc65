"""Decide which weights Transformers 5 ties, without the values that it would compare.

Where a checkpoint holds both weights of a tie, they are tied only if they are equal. They are
taken to be, unless config.json says that the head is not tied: Flan-T5's class ties it anyway.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_has_own_head: ContextVar[bool] = ContextVar("has_own_head", default=False)


@contextmanager
def as_in(stored_config: dict[str, Any]) -> Iterator[None]:
    before = _has_own_head.set(stored_config.get("tie_word_embeddings") is False)
    try:
        yield
    finally:
        _has_own_head.reset(before)


def separate_head(model: Any) -> list[str]:
    """The name of the head's weight, if the checkpoint gives it values of its own."""
    head = model.get_output_embeddings() if _has_own_head.get() else None
    return [f"{name}.weight" for name, module in model.named_modules() if module is head]


def tie_without_values(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    missing = kwargs.get("missing_keys")
    if missing is not None:
        separate = separate_head(model)
        for target, source in list(model.all_tied_weights_keys.items()):
            if target in missing or source in missing:
                continue
            if target in separate:
                del model.all_tied_weights_keys[target]
            else:
                missing.add(target)
    return original(model, *args, **kwargs)

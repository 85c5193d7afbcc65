"""What some releases of torch lack on the meta device."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from torch.utils import checkpoint

from gpufit.core.units import round_up


def install(library: torch.library.Library) -> None:
    # Any optimizer imports it, and in torch 2.6 that fails on the meta device.
    importlib.import_module("torch._dynamo")
    add_meta_kernels(library)
    try:
        checkpoint._get_device_module("meta")
    except AttributeError:  # it looks for the like of torch.cuda, to save its random state
        torch.meta = torch.device("meta")  # type: ignore[attr-defined]


def add_meta_kernels(library: torch.library.Library) -> None:
    for name, kernel in [
        ("_scaled_dot_product_flash_attention", _flash),
        ("_scaled_dot_product_efficient_attention", _efficient),
        ("_fused_adam_", _in_place),
        ("_fused_adamw_", _in_place),
        ("_fused_sgd_", _in_place),
    ]:
        if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "Meta"):
            library.impl(name, kernel, "Meta")


def _in_place(*_: Any, **__: Any) -> None:
    """Allocates nothing."""


# These two follow the kernels for fake tensors in torch 2.4's _subclasses/fake_impls.py.
def _flash(query: torch.Tensor, key: torch.Tensor, *_: Any, **__: Any) -> tuple[Any, ...]:
    output = torch.empty_like(query.transpose(1, 2)).transpose(1, 2)
    sums = query.new_empty(query.shape[:-1], dtype=torch.float32)
    lengths = query.shape[-2], key.shape[-2]
    return output, sums, None, None, *lengths, *_random_state(query), query.new_empty(0)


def _efficient(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    trains: bool,
    *_: Any,
    **__: Any,
) -> tuple[torch.Tensor, ...]:
    batch, heads, length = query.shape[:-1]
    output = query.new_empty(batch, length, heads, value.shape[-1]).transpose(1, 2)
    sums = query.new_empty(batch, heads, round_up(length, 32) * trains, dtype=torch.float32)
    return output, sums, *_random_state(query)


def _random_state(like: torch.Tensor) -> list[torch.Tensor]:
    """A seed and an offset."""
    return [like.new_empty((), dtype=torch.long) for _ in range(2)]

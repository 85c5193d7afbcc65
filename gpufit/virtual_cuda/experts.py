"""Mixtures of experts at their worst, since the router's choices exist only in a real run."""

from __future__ import annotations

from typing import Any

import torch

from gpufit.core.units import round_up


def crowded_routing(choices: torch.Size, dim: int, experts: int) -> torch.Tensor:
    """The indices of a top-k in which each expert gets a token, and the first few get the rest.

    Every expert then has gradients and optimizer state, and one has the largest possible input.
    """
    shape = list(choices)
    each = shape.pop(dim)
    slots = torch.arange(choices.numel(), device="cpu")
    indices = torch.where(slots < round_up(experts, each), slots % experts, slots % each)
    return indices.view(*shape, each).movedim(-1, dim)


def grouped_product(left: torch.Tensor, right: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """`torch._grouped_mm`, whose meta kernel takes only bf16 although CUDA's takes any float."""
    if left.dim() == right.dim() == 2:  # a weight's gradient: one product for each group
        offsets = args[0] if args else kwargs["offs"]
        return left.new_empty(len(offsets), len(left), right.shape[-1])
    batches = left.shape[:1] if left.dim() == right.dim() else ()
    return left.new_empty(*batches, left.shape[-2], right.shape[-1])

"""Scaled dot-product attention by the kernel that the target GPU would choose.

The conditions are those of torch's aten/src/ATen/native/transformers/cuda/sdp_utils.cpp and
sdp_utils_cpp.h.
"""

from __future__ import annotations

from typing import Literal

import torch
from torch.nn.functional import pad

from gpufit.core.units import round_up
from gpufit.estimation.trace import Kernels

aten = torch.ops.aten

Backend = Literal["flash", "efficient", "math"]
Inputs = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # the query, the key and the value

_HALF = (torch.float16, torch.bfloat16)


def choose_backend(
    kernels: Kernels,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    mask: torch.Tensor | None,
    dropout: float,
    causal: bool,
    enable_gqa: bool,
) -> Backend:
    inputs = query, key, value
    if not _has_fused_layout(inputs, mask) or not _has_fused_heads(kernels, inputs, enable_gqa):
        return "math"
    switches = torch.backends.cuda  # a program can turn a kernel off with `sdpa_kernel`
    may_flash = mask is None and switches.flash_sdp_enabled()
    if may_flash and _suits_flash(kernels, inputs, dropout, causal):
        return "flash"
    is_efficient = switches.mem_efficient_sdp_enabled() and _suits_efficient(kernels, inputs)
    return "efficient" if is_efficient else "math"


def _has_fused_layout(inputs: Inputs, mask: torch.Tensor | None) -> bool:
    if mask is not None and mask.stride(-1) != 1:  # as T5's position bias, which is permuted
        return False
    if any(tensor.dim() != 4 or len(tensor) != len(inputs[0]) for tensor in inputs):
        return False
    return all(tensor.numel() > 0 and tensor.stride(-1) == 1 for tensor in inputs)


def _has_fused_heads(kernels: Kernels, inputs: Inputs, enable_gqa: bool) -> bool:
    query_heads, key_heads, value_heads = (tensor.shape[1] for tensor in inputs)
    if key_heads != value_heads:
        return False
    if enable_gqa:
        return query_heads % key_heads == 0
    return key_heads == query_heads or (key_heads == 1 and kernels.efficient_groups)


def _suits_flash(kernels: Kernels, inputs: Inputs, dropout: float, causal: bool) -> bool:
    query, key, value = inputs
    width = query.shape[-1]
    too_wide_to_train = 192 < width <= 224 or (width > 224 and dropout > 0)
    return (
        kernels.flash
        and query.dtype in _HALF
        and width == value.shape[-1] <= 256
        and not (causal and query.shape[-2] != key.shape[-2])
        and not (too_wide_to_train and _needs_gradients(inputs) and not kernels.flash_wide_heads)
    )


def _suits_efficient(kernels: Kernels, inputs: Inputs) -> bool:
    query, key, value = inputs
    alignment = 8 if query.dtype in _HALF else 4 if kernels.ampere else 1
    return (
        (query.dtype != torch.bfloat16 or kernels.ampere)
        and query.dtype != torch.float64
        and query.shape[-1] % alignment == value.shape[-1] % alignment == 0
        and not (kernels.ampere and any(tensor.storage_offset() % alignment for tensor in inputs))
        and (query.shape[1] == key.shape[1] or kernels.efficient_groups)
    )


def _needs_gradients(inputs: Inputs) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)


def attend(
    kernels: Kernels,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    backend = choose_backend(
        kernels,
        query,
        key,
        value,
        mask=attn_mask,
        dropout=dropout_p,
        causal=is_causal,
        enable_gqa=enable_gqa,
    )
    if backend == "flash":
        return flash(query, key, value, dropout_p, is_causal)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, query.new_zeros(()), query.new_zeros(()))
    if backend == "efficient":
        return _efficient(query, key, value, attn_mask, dropout_p, is_causal)
    grouped = {"enable_gqa": True} if enable_gqa else {}
    output: torch.Tensor = aten._scaled_dot_product_attention_math(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, **grouped
    )[0]
    return output


def flash(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dropout: float, causal: bool
) -> torch.Tensor:
    """The kernel wants heads of one width, a multiple of 8."""
    width, kept = round_up(query.shape[-1], 8), value.shape[-1]
    query, key, value = (
        pad(tensor, (0, width - tensor.shape[-1])) if tensor.shape[-1] < width else tensor
        for tensor in (query, key, value)
    )
    results = aten._scaled_dot_product_flash_attention(query, key, value, dropout, causal)
    output: torch.Tensor = results[0][..., :kept] if kept < width else results[0]
    return output


def _efficient(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    dropout: float,
    causal: bool,
) -> torch.Tensor:
    length, groups = key.shape[-2], query.shape[1] // key.shape[1]
    if groups > 1:  # at worst, the kernel has them expanded first
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    if mask is not None:
        if any(stride % 8 for stride in mask.stride()[:-1]):
            mask = pad(mask, (0, 8 - mask.shape[-1] % 8))[..., : mask.shape[-1]]
        mask = mask.expand(*query.shape[:-1], length)
    trains = _needs_gradients((query, key, value))
    output: torch.Tensor = aten._scaled_dot_product_efficient_attention(
        query, key, value, mask, trains, dropout, causal
    )[0]
    return output

"""Imitate Triton's and flash-attn's kernels, which would read the made-up pointers."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from gpufit.virtual_cuda import attention
from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.device import values
from gpufit.virtual_gpu.device.tensors import on_gpu


def adapt_triton(module: ModuleType) -> None:
    """A Triton kernel allocates nothing: it only writes into the tensors that it is given."""

    def launch(kernel: Any, *args: Any, **kwargs: Any) -> None:
        for tensor in on_gpu((args, tuple(kwargs.values()))):
            if tensor.is_floating_point() or values.is_unwritten(tensor):
                values.write(tensor, None)

    module.runtime.JITFunction.run = module.runtime.Autotuner.run = launch


def adapt_flash_attention(module: ModuleType) -> None:
    """torch has a copy of the same kernel, whose memory is known."""
    vars(module).update(
        flash_attn_func=_attend,
        flash_attn_kvpacked_func=_unpacking(_attend, keeps=1),
        flash_attn_qkvpacked_func=_unpacking(_attend, keeps=0),
        flash_attn_varlen_func=_attend_joined,
        flash_attn_varlen_kvpacked_func=_unpacking(_attend_joined, keeps=1),
        flash_attn_varlen_qkvpacked_func=_unpacking(_attend_joined, keeps=0),
    )


def _attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, dropout_p: float = 0.0, *_: Any, **__: Any
) -> torch.Tensor:
    """Each tensor is batch by length by heads by width."""
    if channel.orders.capability < (8, 0):
        raise RuntimeError("FlashAttention only supports Ampere GPUs or newer.")
    if q.dtype not in (torch.float16, torch.bfloat16):
        raise RuntimeError("FlashAttention only supports fp16 and bf16.")
    query, key, value = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return attention.flash(query, key, value, dropout_p, causal=False).transpose(1, 2)


def _attend_joined(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any, dropout_p: float = 0.0, **__: Any
) -> torch.Tensor:
    """Samples that are joined end to end need what one long sample does."""
    return _attend(q[None], k[None], v[None], dropout_p)[0]


def _unpacking(attend: Callable[..., torch.Tensor], keeps: int) -> Callable[..., torch.Tensor]:
    """The first `keeps` arguments stand alone, and the next has the other inputs stacked."""
    return lambda *args, **_: attend(*args[:keeps], *args[keeps].unbind(-3))

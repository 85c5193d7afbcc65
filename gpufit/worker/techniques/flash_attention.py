"""What the flash-attn package allocates under Transformers, without the package."""

from __future__ import annotations

from typing import Any

import torch

from gpufit.virtual_cuda import attention


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Return the output, and no attention weights. Padding costs a copy on the way in and out."""
    inputs = [t.bfloat16() if t.dtype == torch.float32 else t for t in (query, key, value)]
    if attention_mask is not None:
        inputs = [tensor.clone() for tensor in inputs]
    output = attention.flash(inputs[0], inputs[1], inputs[2], dropout, causal=False).transpose(1, 2)
    return output if attention_mask is None else output.clone(), None

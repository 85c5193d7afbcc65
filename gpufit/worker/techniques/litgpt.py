"""Where LitGPT's model.py allocates otherwise than the Transformers model that stands in for it."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from gpufit.core.run import Run
from gpufit.core.workload import Workload


def adapt_config(config: Any) -> None:
    """Its GELU is one kernel, and it has no dropout."""
    for key, value in list(vars(config).items()):
        if value in ("gelu_new", "gelu_fast"):
            setattr(config, key, "gelu_pytorch_tanh")
        elif key.endswith(("dropout", "pdrop")):
            setattr(config, key, 0.0)


def caps_scores(config: Any) -> bool:
    """No fused kernel of torch's can, so LitGPT then builds the score matrix."""
    return bool(getattr(config, "attn_logit_softcapping", None))


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *_: Any,
    sliding_window: int | None = None,
    **__: Any,
) -> tuple[torch.Tensor, None]:
    """Grouped keys and values are expanded. Other values are a view of one fused projection."""
    groups = query.shape[1] // key.shape[1]
    if groups > 1:
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    else:
        value = torch.cat([value, key, query], dim=-1)[..., : value.shape[-1]]
    if not sliding_window:
        return scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2), None
    # Each such layer makes a mask of its own, which the backward pass keeps.
    allowed = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool, device=query.device)
    allowed = allowed.tril().triu(1 - sliding_window)
    mask = torch.zeros_like(allowed, dtype=value.dtype).masked_fill_(~allowed, float("-inf"))
    return scaled_dot_product_attention(query, key, value, mask[None, None]).transpose(1, 2), None


def adapt_finetuning(workload: Workload, run: Run) -> Workload:
    if run.lora and run.litgpt:
        _share_dropout(workload.model)
        _keep_padded_updates(workload.model)
    if run.lora and run.quantization and run.quantization.copies_embedding:
        _copy_embedding(workload.model)
    return workload


def _copy_embedding(model: Any) -> None:
    """finetune/lora.py keeps the old table, and the new one gets a gradient that nothing clears."""
    embedding = model.get_input_embeddings()
    for name in ("replaced", "gradient"):
        embedding.register_buffer(name, torch.zeros_like(embedding.weight))


def _share_dropout(model: torch.nn.Module) -> None:
    """One adapter serves the query, key and value, so their input is dropped out once."""
    for module in model.modules():
        layers = [getattr(module, name, None) for name in ("q_proj", "k_proj", "v_proj")]
        if dropouts := [
            found for layer in layers if (found := getattr(layer, "lora_dropout", None))
        ]:
            shared = _Shared(dropouts[0]["default"], len(dropouts))
            for dropout in dropouts:
                dropout["default"] = shared


def _keep_padded_updates(model: torch.nn.Module) -> None:
    """Unless query, key and value all have adapters, `zero_pad` in lora.py places their updates
    with `index_copy_`, which saves them for backward."""
    for module in model.modules():
        layers = [getattr(module, name, None) for name in ("q_proj", "k_proj", "v_proj")]
        adapters = [found for layer in layers if (found := getattr(layer, "lora_B", None))]
        if len(adapters) < len(layers):
            for adapter in adapters:
                adapter["default"].register_forward_hook(_placed)


def _placed(_layer: torch.nn.Module, _inputs: Any, update: torch.Tensor) -> torch.Tensor:
    columns = torch.arange(update.shape[-1], device=update.device)
    return torch.zeros_like(update).index_copy_(-1, columns, update)


class _Shared(torch.nn.Module):
    """Gives one result to several calls in a row."""

    def __init__(self, layer: torch.nn.Module, calls: int) -> None:
        super().__init__()
        self.layer, self.calls = layer, calls
        self.waiting: list[torch.Tensor] = []

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        self.waiting = self.waiting or [self.layer(hidden)] * self.calls
        return self.waiting.pop()

"""Transformers models that allocate as they did in the releases that some rows were measured on."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional

from gpufit import Workload
from gpufit.worker.tracing import build_workload
from published.habits import habits_of
from published.runs import current_run, shifts_logits


def workload(config: dict[str, Any]) -> Workload:
    row = config["row"]
    run = current_run(row, Path(config["models"]))
    made = build_workload(run)
    model: Any = made.model
    if habits_of(row).old_softmax:
        transformers.AttentionInterface.register("old_softmax", _attend)
        model.set_attn_implementation("old_softmax")
    if shifts_logits(row):
        # GPT-2 and its kin had a loss of their own, with no copy to fp32.
        upcasts = not model.config.model_type.startswith(("gpt2", "gpt_bigcode"))
        model.loss_function = lambda logits, labels, *_, **__: _loss(logits, labels, upcasts)
        if model.config.model_type == "gpt_bigcode" and run.loop.use_cache:
            _cache_despite_checkpointing(model)
    return made


def _cache_despite_checkpointing(model: Any) -> None:
    """GPTBigCode returned views of each layer's fused projection as its key-value cache."""
    cache: list[torch.Tensor] = []

    def keep(_module: Any, _inputs: Any, output: torch.Tensor) -> None:
        if torch._C._current_graph_task_id() < 0:  # not a recomputation
            cache.append(output)

    def hand_over(_module: Any, _inputs: Any, outputs: Any) -> None:
        outputs["past_key_values"] = tuple(cache)
        cache.clear()

    for block in model.transformer.h:
        block.attn.c_attn.register_forward_hook(keep)
    model.register_forward_hook(hand_over)


def _loss(logits: torch.Tensor, labels: torch.Tensor, upcasts: bool) -> torch.Tensor:
    logits = logits.float() if upcasts else logits
    shifted = logits[:, :-1].contiguous()
    return functional.cross_entropy(shifted.flatten(0, 1), labels[:, 1:].flatten())


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *_: Any,
    dropout: float = 0.0,
    **__: Any,
) -> tuple[torch.Tensor, None]:
    """The model always added a mask in fp32, and softmax saved that sum beside its result."""
    mask = torch.zeros(key.shape[-2], device=key.device)
    scores = query @ key.mT / query.shape[-1] ** 0.5 + mask
    weights = _Saving.apply(scores.softmax(-1), scores)  # type: ignore[no-untyped-call]
    return (functional.dropout(weights, dropout) @ value).transpose(1, 2), None


class _Saving(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passed: torch.Tensor, saved: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(saved)
        return passed

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None

"""The ways in which frameworks get from a causal model's hidden states to its loss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from gpufit.core.run import Head, Run
from gpufit.core.workload import Workload

CHUNKS = 8  # torchtune's and axolotl's default
SLICE = 128  # LitGPT's chunk size
# TRL's kernels/chunked_logprob.py
TILE_TOKENS = 4096
TILE_CLASSES = 32768

Project = Callable[[torch.Tensor], torch.Tensor]


def replace_loss(workload: Workload, run: Run) -> Workload:
    if run.head == "model" or run.task == "feature-extraction":
        return workload
    return replace(workload, loss=partial(head_loss, run.head))


def head_loss(head: Head, model: Any, batch: dict[str, torch.Tensor]) -> Any:
    inputs = dict(batch)
    labels = inputs.pop("labels")
    hidden = getattr(model, "model", model.base_model)(**inputs).last_hidden_state
    layer = model.get_output_embeddings()
    cap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
    project = partial(_logits, layer, cap)
    if head == "fused":
        return _TiledLoss.apply(hidden, layer.weight)
    if head == "chunked":
        chunks = [project(part) for part in hidden.chunk(CHUNKS, dim=1)]
        return sum(map(lambda a, b: _loss(a.float(), b), chunks, labels.chunk(CHUNKS, dim=1)))
    # LitGPT. Lightning Fabric hands a model's outputs back in fp32.
    if head == "sliced" and model.training:
        slices = [project(part) for part in hidden.split(SLICE, dim=1)]
        slices = [part.float() for part in slices]
        return sum(map(_loss, slices, labels.split(SLICE, dim=1))), slices
    logits = project(hidden).float()
    if not model.training:
        return _loss(logits[:, :-1], labels[:, 1:]), logits
    rows = logits[:, :-1].flatten(0, 1).split(SLICE)
    return sum(map(_loss, rows, labels[:, 1:].flatten().split(SLICE))), logits


def _logits(layer: Project, cap: float | None, hidden: torch.Tensor) -> torch.Tensor:
    return torch.tanh(layer(hidden) / cap) * cap if cap else layer(hidden)


def _loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="sum")


class _TiledLoss(torch.autograd.Function):
    """Allocates as TRL's fused head does: one tile of logits, and gradients summed in fp32."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(hidden, weight)
        narrows = torch.is_autocast_enabled("cpu")
        ctx.dtype = torch.get_autocast_dtype("cpu") if narrows else hidden.dtype
        _tile(hidden, weight, ctx.dtype)
        return hidden.new_empty((), dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs = ctx.saved_tensors
        sums = [
            torch.empty_like(tensor, dtype=torch.float32) if needed else None
            for tensor, needed in zip(inputs, ctx.needs_input_grad, strict=True)
        ]
        tile = _tile(inputs[0], inputs[1], ctx.dtype)
        gradients = tuple(
            None if total is None else total.to(tensor.dtype)
            for total, tensor in zip(sums, inputs, strict=True)
        )
        del tile
        return gradients


def _tile(hidden: torch.Tensor, weight: torch.Tensor, dtype: torch.dtype) -> list[torch.Tensor]:
    """The logits of a tile, and its two factors in the dtype that they are multiplied in."""
    rows, columns = hidden.flatten(0, -2)[:TILE_TOKENS].to(dtype), weight[:TILE_CLASSES].to(dtype)
    return [rows, columns, rows.new_empty(len(rows), len(columns))]

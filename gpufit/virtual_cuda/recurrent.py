"""Recurrent layers as one cuDNN call, where the meta device would unroll them step by step.

cuDNN does not publish its buffer sizes. These hold all that its backward pass can need.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
# Beside the gates, for each unit and step: the cell, the output, and the output after dropout.
STATES = 3


def install(library: torch.library.Library, key: str) -> None:
    for name, gates in GATES.items():
        library.impl(f"{name}.input", _kernel(gates, packed=False), key)
        library.impl(f"{name}.data", _kernel(gates, packed=True), key)


def _kernel(gates: int, packed: bool) -> Callable[..., tuple[torch.Tensor, ...]]:
    def run(inputs: torch.Tensor, *args: Any) -> tuple[torch.Tensor, ...]:
        start, weights, _, layers, _, trains, both_ways = args[packed : packed + 7]
        states = list(start) if isinstance(start, (list, tuple)) else [start]
        tensors = [inputs, *states, *weights]
        autocast = "cuda" if inputs.is_cuda else "cpu"  # meta tensors borrow the CPU's
        if torch.is_autocast_enabled(autocast):
            tensors = [tensor.to(torch.get_autocast_dtype(autocast)) for tensor in tensors]
        directions = 2 if both_ways else 1
        units = inputs.shape[:-1].numel() * layers * directions * states[-1].shape[-1]
        sizes = units * (gates + STATES), directions * states[0].shape[-1], len(states)
        outputs: tuple[torch.Tensor, ...] = _Recurrence.apply(sizes, trains, *tensors)
        return outputs

    return run


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sizes: tuple[int, int, int], trains: bool, *tensors: torch.Tensor) -> Any:
        buffer_size, width, state_count = sizes
        inputs = tensors[0]
        output = inputs.new_empty((*inputs.shape[:-1], width))
        ends = [torch.empty_like(state) for state in tensors[1 : 1 + state_count]]
        workspace = inputs.new_empty(buffer_size)
        if trains:
            ctx.save_for_backward(torch.empty_like(workspace), output, *tensors)
        return output, *ends

    @staticmethod
    def backward(ctx: Any, *_: torch.Tensor) -> Any:
        reserve, _output, *tensors = ctx.saved_tensors
        workspace = torch.empty_like(reserve)
        gradients = [torch.empty_like(tensor) for tensor in tensors]
        del workspace
        return None, None, *gradients

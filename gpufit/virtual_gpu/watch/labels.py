"""Say what the program's tensors are for. It only affects the breakdown."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from gpufit.estimation.trace import Category
from gpufit.virtual_cuda.tensors import tensors_in
from gpufit.virtual_gpu.device.meter import meter
from gpufit.virtual_gpu.device.tensors import Memory, memory_of
from gpufit.virtual_gpu.watch.steps import parameters_of


def label_model(model: torch.nn.Module) -> None:
    meter.learn_shapes(model)
    _label(model.buffers(), "weights")
    label_weights(list(model.parameters()))


def label_weights(weights: list[Any]) -> None:
    for memory in _memories(weights):
        memory.label("weights")
        memory.forget()  # a small one may hold the zeros of a file that was not read
    # bitsandbytes keeps the scales of a quantized weight so.
    states = [vars(state) for weight in weights if (state := vars(weight).get("quant_state"))]
    _label(tensors_in(states), "weights")
    label_gradients(weights)


def label_gradients(weights: Iterable[torch.Tensor]) -> None:
    gradients = (weight.grad for weight in weights if weight.is_leaf and weight.grad is not None)
    _label(gradients, "gradients")


def label_state(optimizer: torch.optim.Optimizer) -> None:
    _label(tensors_in(list(optimizer.state.values())), "optimizer")
    _label(parameters_of(optimizer), "weights")


def _label(tensors: Iterable[torch.Tensor], category: Category) -> None:
    for memory in _memories(tensors):
        memory.label(category)


def _memories(tensors: Iterable[torch.Tensor]) -> Iterator[Memory]:
    for tensor in tensors:
        if flatten := getattr(tensor, "__tensor_flatten__", None):  # a DTensor, for one
            parts = [getattr(tensor, name) for name in flatten()[0]]
            yield from _memories(tensors_in(parts))
        elif tensor.is_cuda and not torch.nn.parameter.is_lazy(tensor):
            yield memory_of(tensor)

"""Move, postpone and fill in the weights of a model that is being built."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch.nn import Module, Parameter
from torch.nn.modules.module import register_module_parameter_registration_hook

INITIAL_DEVIATION = 0.02  # Transformers' usual `initializer_range`


def default_device() -> torch.device:
    return torch.empty(0).device  # an older get_default_device() misses `with torch.device`


def move_weights(model: Module, device: torch.device) -> None:
    """Unlike `model.to("meta")`, this keeps tied weights tied."""
    _replace_weights(model, device, lambda _, tensor: tensor.detach().to(device))


def postponed_weights() -> AbstractContextManager[object]:
    """Return a context in which new parameters take no memory. Buffers keep their values."""

    def to_meta(_module: Module, _name: str, weight: Parameter) -> Parameter:
        return weight if weight.is_meta else Parameter(weight.to("meta"), weight.requires_grad)

    return register_module_parameter_registration_hook(to_meta)  # type: ignore[arg-type]


def fill_in_weights(model: Module, device: torch.device) -> None:
    """Give each postponed weight memory on the device, and values that do not overflow fp16."""

    def filled(name: str, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_meta:
            return tensor.detach().to(device)
        values = torch.zeros_like(tensor, device=device)
        if not tensor.is_floating_point() or name == "bias":
            return values
        return values.normal_(0, INITIAL_DEVIATION) if tensor.dim() > 1 else values.fill_(1)

    _replace_weights(model, device, filled)


def _replace_weights(
    model: Module, device: torch.device, copy: Callable[[str, torch.Tensor], torch.Tensor]
) -> None:
    """Replace each parameter and buffer that is not on the device by a copy that is."""
    copies: dict[torch.Tensor, torch.Tensor] = {}
    for module in model.modules():
        for name, tensor in [*module._parameters.items(), *module._buffers.items()]:
            if tensor is None or tensor.device == device:
                continue
            if tensor not in copies:
                new = copy(name, tensor)
                is_weight = isinstance(tensor, Parameter)
                copies[tensor] = Parameter(new, tensor.requires_grad) if is_weight else new
            setattr(module, name, copies[tensor])

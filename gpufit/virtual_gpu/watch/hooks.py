"""Call a listener at the moments of a training loop, whoever wrote the loop."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from gpufit.virtual_cuda.ledger import in_backward
from gpufit.virtual_gpu.device.meter import meter


class Listener(Protocol):
    def before_forward(self, module: torch.nn.Module, arguments: Any) -> None:
        """Of a module that no other module has called."""

    def before_backward(self, outputs: Any) -> None: ...
    def after_backward(self) -> None: ...
    def made_optimizer(self, optimizer: torch.optim.Optimizer) -> None: ...
    def before_step(self, optimizer: torch.optim.Optimizer) -> None: ...
    def after_step(self, optimizer: torch.optim.Optimizer) -> None: ...


class _Nesting(threading.local):
    modules = 0


_nesting = _Nesting()


def install(listener: Listener) -> None:
    call, construct = torch.nn.Module._call_impl, torch.optim.Optimizer.__init__

    @wraps(call)
    def call_module(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not _nesting.modules and meter.sizes and not in_backward():
            listener.before_forward(module, (args, kwargs))
        _nesting.modules += 1
        try:
            return call(module, *args, **kwargs)
        finally:
            _nesting.modules -= 1

    @wraps(construct)
    def construct_optimizer(optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
        construct(optimizer, *args, **kwargs)
        listener.made_optimizer(optimizer)

    torch.nn.Module._call_impl = call_module  # type: ignore[method-assign, assignment]
    torch.optim.Optimizer.__init__ = construct_optimizer  # type: ignore[method-assign, assignment]
    torch.autograd.backward = _announced(torch.autograd.backward, listener, lambda _: False)
    torch.autograd.grad = _announced(torch.autograd.grad, listener, _is_part_of_a_loss)
    register_optimizer_step_pre_hook(lambda optimizer, *_: listener.before_step(optimizer))
    register_optimizer_step_post_hook(lambda optimizer, *_: listener.after_step(optimizer))


def _is_part_of_a_loss(options: dict[str, Any]) -> bool:
    """As a gradient penalty is."""
    return bool(_nesting.modules or options.get("create_graph"))


def _announced(
    differentiate: Callable[..., Any], listener: Listener, is_no_pass: Callable[[Any], bool]
) -> Callable[..., Any]:
    @wraps(differentiate)
    def run(*args: Any, **kwargs: Any) -> Any:
        if in_backward() or is_no_pass(kwargs):  # checkpointing has a backward pass of its own
            return differentiate(*args, **kwargs)
        listener.before_backward((args[:1], kwargs.get("outputs"), kwargs.get("tensors")))
        gradients = differentiate(*args, **kwargs)
        listener.after_backward()
        return gradients

    return run

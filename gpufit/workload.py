"""A model with what it takes to train it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Workload:
    """
    model: the module to train.
    batch: makes a batch of the given size at full length: a tensor, or a tuple, list or dict
        of them.
    loss: runs the model on a batch. It returns the loss, or the outputs with the loss first
        or under the key "loss".
    optimizer: makes the optimizer from the trainable parameters. By default the config decides.
    """

    model: torch.nn.Module
    batch: Callable[[int], Any]
    loss: Callable[[Any, Any], Any]
    optimizer: Callable[[list[torch.nn.Parameter]], torch.optim.Optimizer] | None = None

"""A model with what it takes to train it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Workload:
    """What a function named by --workload returns.

    model: the module to train. Leave it on the device where it was built.
    batch: makes a batch of the given size, with every sample as large as it can be: a tensor, or
        a tuple, list or dict of them.
    loss: runs the model on a batch. It returns the loss, or the outputs with the loss first or
        under the key "loss". By default a LightningModule's `training_step`, or else the model
        called with the batch as its arguments.
    optimizer: makes the optimizer from the trainable parameters. By default a LightningModule's
        `configure_optimizers`, or else the one that the config names.
    """

    model: torch.nn.Module
    batch: Callable[[int], Any]
    loss: Callable[[Any, Any], Any] | None = None
    optimizer: Callable[[list[torch.nn.Parameter]], torch.optim.Optimizer] | None = None

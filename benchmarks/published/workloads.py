"""Workloads for the measured models that Transformers does not have."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from gpufit import Workload
from published.attention_models import Gpt
from published.vision import vision_model

Config = dict[str, Any]


def own_optimizer(config: Config) -> Callable[..., torch.optim.Optimizer] | None:
    """Return SGD without momentum where the config asks for it. gpufit's "sgd" has momentum."""
    return torch.optim.SGD if config.get("momentum") == 0 else None


def image_classifier(config: Config) -> Workload:
    sizes = config["model"]
    shape = sizes["image_shape"]
    model = vision_model(sizes["name"], sizes["num_classes"] or 1000, shape[-1])
    return _classifier(model, shape, config)


def perceptron(config: Config) -> Workload:
    sizes = config["model"]
    activations = {name.lower(): name for name in nn.modules.activation.__all__}
    activation = activations.get(sizes.get("activation", "relu").replace("_", ""), "SiLU")
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes["widths"]):
        layers += [nn.Linear(inputs, outputs), getattr(nn, activation)()]
    return _classifier(nn.Sequential(*layers[:-1]), sizes["widths"][:1], config)


def language_model(config: Config) -> Workload:
    def batch(rows: int) -> list[torch.Tensor]:
        return [torch.zeros(rows, config["model"]["seq_len"], dtype=torch.long) for _ in range(2)]

    def loss(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
        """The source computes it in a function, so the logits are not kept."""
        return cross_entropy(model(batch[0]).flatten(0, 1), batch[1].flatten())

    return Workload(Gpt(config["model"]), batch, loss, own_optimizer(config))


def _classifier(model: nn.Module, shape: list[int], config: Config) -> Workload:
    def batch(rows: int) -> list[torch.Tensor]:
        return [torch.zeros(rows, *shape), torch.zeros(rows, dtype=torch.long)]

    def loss(model: nn.Module, batch: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        logits = model(batch[0])
        return cross_entropy(logits, batch[1]), logits

    return Workload(model, batch, loss, own_optimizer(config))

"""Workloads for the measured models that Transformers does not have."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from gpufit import Workload
from published.attention_models import Gpt
from published.vision import vision_model

Config = dict[str, Any]


class OldAdam(torch.optim.Adam):
    """Until July 2023 the foreach kernel added epsilon to its square roots out of place."""

    def step(self, closure: Any = None) -> Any:
        super().step()
        roots = torch._foreach_sqrt([state["exp_avg_sq"] for state in self.state.values()])
        torch._foreach_add(roots, 1e-8)


def image_classifier(config: Config) -> Workload:
    name = config["model"].removeprefix("torchvision/")
    size = config["image_size"]
    shape = size if isinstance(size, list) else [3, size, size]
    made = _classifier(vision_model(name, config["num_classes"] or 1000, shape[-1]), shape)
    return replace(made, optimizer=OldAdam) if config["old_adam"] else made


def perceptron(config: Config) -> Workload:
    activations = {name.lower(): name for name in nn.modules.activation.__all__}
    activation = activations.get(config.get("activation", "relu").replace("_", ""), "SiLU")
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(config["widths"]):
        layers += [nn.Linear(inputs, outputs), getattr(nn, activation)()]
    return _classifier(nn.Sequential(*layers[:-1]), config["widths"][:1])


def language_model(config: Config) -> Workload:
    def batch(rows: int) -> list[torch.Tensor]:
        return [torch.zeros(rows, config["seq_len"], dtype=torch.long) for _ in range(2)]

    return Workload(Gpt(config), batch, _loss)


def _classifier(model: nn.Module, shape: list[int]) -> Workload:
    def batch(rows: int) -> list[torch.Tensor]:
        return [torch.zeros(rows, *shape), torch.zeros(rows, dtype=torch.long)]

    return Workload(model, batch, _loss)


def _loss(model: nn.Module, batch: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    logits = model(batch[0])
    return cross_entropy(logits.flatten(0, -2), batch[1].flatten()), logits

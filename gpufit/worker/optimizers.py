"""The optimizers that a run can name."""

from __future__ import annotations

import torch

from gpufit.run import Optimizer


def make_optimizer(name: Optimizer, model: torch.nn.Module) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if name == "adamw":
        return torch.optim.AdamW(parameters, foreach=True)
    if name == "adamw-fused":
        return torch.optim.AdamW(parameters, fused=True)
    return torch.optim.SGD(parameters, momentum=0.9 if name == "sgd-momentum" else 0, foreach=True)

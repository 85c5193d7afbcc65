"""Pieces that the benchmark's models share."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn


class Apply(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.function(hidden)


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.layers, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.layers(hidden) + self.shortcut(hidden)
        return output


class Learned(nn.Module):
    """Combines its input with a parameter: a scale, a shift or a table of positions."""

    def __init__(self, combine: Callable[..., torch.Tensor], *shape: int) -> None:
        super().__init__()
        self.combine, self.weight = combine, nn.Parameter(torch.ones(shape))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.combine(hidden, self.weight)

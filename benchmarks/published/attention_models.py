"""A hand-written GPT, and a vision transformer on nn.MultiheadAttention."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from published.layers import Apply, Learned, Residual


class CausalAttention(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, length, bias = config["hidden"], config["positions"], config.get("qkv_bias", True)
        self.heads, self.dropout = config["heads"], config.get("dropout", 0.0)
        self.fused = not (config["attention"] or "eager").startswith("eager")
        widths = [3 * width] if self.fused else [width] * 3
        self.inputs = nn.ModuleList(nn.Linear(width, size, bias=bias) for size in widths)
        self.output = nn.Linear(width, width)
        self.mask: torch.Tensor
        self.register_buffer("mask", None if self.fused else torch.ones(length, length))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        _, length, width = hidden.shape
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in self.inputs
            for part in (layer(hidden).split(width, dim=-1) if self.fused else [layer(hidden)])
        )
        if self.fused:
            mixed = functional.scaled_dot_product_attention(
                query, key, value, dropout_p=self.dropout, is_causal=True
            )
        else:
            scores = query @ key.mT
            scores.masked_fill_(self.mask.bool()[:length, :length], -torch.inf)
            mixed = functional.dropout((scores / width).softmax(-1), self.dropout) @ value
        output: torch.Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return output


class Gpt(nn.Module):
    """With `plain`, each step of LayerNorm and GELU is an operation that autograd records."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, dropout, plain = config["hidden"], config.get("dropout", 0.0), config["plain"]
        self.tokens = nn.Embedding(config["vocab"], width)
        self.positions = nn.Embedding(config["positions"], width)
        layers: list[nn.Module] = [nn.Dropout(dropout)]
        for _ in range(config["layers"]):
            layers += [
                Residual(_norm(width, plain), CausalAttention(config), nn.Dropout(dropout)),
                Residual(
                    _norm(width, plain),
                    nn.Linear(width, config["ffn"]),
                    Apply(_plain_gelu) if plain else nn.GELU(),
                    nn.Linear(config["ffn"], width),
                    nn.Dropout(dropout),
                ),
            ]
        head = nn.Linear(width, config["vocab"], bias=False)
        if config.get("tied"):
            head.weight = self.tokens.weight
        self.layers = nn.Sequential(*layers, _norm(width, plain), head)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        tokens = self.tokens(ids)
        positions = self.positions(torch.arange(ids.shape[1], device=ids.device))
        logits: torch.Tensor = self.layers(tokens + positions)
        return logits


def _norm(width: int, plain: bool) -> nn.Module:
    if not plain:
        return nn.LayerNorm(width)
    return nn.Sequential(Apply(_standardise), Learned(torch.mul, width), Learned(torch.add, width))


def _standardise(hidden: torch.Tensor) -> torch.Tensor:
    return (hidden - hidden.mean(-1, keepdim=True)) / (hidden.var(-1, keepdim=True) + 1e-5).sqrt()


def _plain_gelu(hidden: torch.Tensor) -> torch.Tensor:
    return 0.5 * hidden * (1 + torch.tanh(0.7979 * (hidden + 0.044715 * hidden**3)))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.attention(hidden, hidden, hidden, need_weights=False)[0]
        return output


def vit(size: str, patch: int, classes: int, pixels: int) -> list[nn.Module]:
    depth, heads, width = {"b": (12, 12, 768), "l": (24, 16, 1024), "h": (32, 16, 1280)}[size]
    layers: list[nn.Module] = [
        nn.Conv2d(3, width, patch, patch),
        Learned(_prepend_token, 1, 1, width),
        Learned(torch.add, (pixels // patch) ** 2 + 1, width),
    ]
    for _ in range(depth):
        feed_forward = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        layers.append(Residual(nn.LayerNorm(width), SelfAttention(width, heads)))
        layers.append(Residual(nn.LayerNorm(width), *feed_forward))
    return [*layers, nn.LayerNorm(width), Apply(lambda x: x[:, 0]), nn.Linear(width, classes)]


def _prepend_token(patches: torch.Tensor, token: torch.Tensor) -> torch.Tensor:
    return torch.cat([token.expand(len(patches), -1, -1), patches.flatten(2).mT], dim=1)

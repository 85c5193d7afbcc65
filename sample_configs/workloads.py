"""Workloads for the sample configs. Each function takes the config as gpufit has edited it.

gpufit optimize sample_configs/translator.yaml --gpu 4050 \\
    --workload sample_configs/workloads.py:translator
gpufit optimize sample_configs/classifier.toml --gpu 4050 \\
    --workload sample_configs/workloads.py:classifier
"""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import gpufit
from gpufit import inputs


class Translator(nn.Module):
    """An LSTM encoder and decoder, with dot-product attention between them."""

    def __init__(self, vocab_size: int, hidden_size: int, num_layers: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, hidden_size)
        self.encoder = nn.LSTM(hidden_size, hidden_size, num_layers, batch_first=True)
        self.decoder = nn.LSTM(hidden_size, hidden_size, num_layers, batch_first=True)
        self.head = nn.Linear(2 * hidden_size, vocab_size)

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        memory, state = self.encoder(self.embed(source))
        decoded, _ = self.decoder(self.embed(target[:, :-1]), state)
        context = (decoded @ memory.transpose(1, 2)).softmax(-1) @ memory
        logits = self.head(torch.cat([decoded, context], dim=-1))
        return cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten())


def translator(config: dict[str, Any]) -> gpufit.Workload:
    """The model takes the batch as its arguments and returns the loss, so no more is needed."""
    length = config["data"]["max_length"]
    batch = inputs.Batch(inputs.tokens(length), inputs.tokens(length, output=True))
    return gpufit.Workload(Translator(**config["model"]), batch)


def classifier(config: dict[str, Any]) -> gpufit.Workload:
    """A CNN with its own loss and optimizer."""
    layers: list[nn.Module] = []
    channels = 3
    for width in config["model"]["widths"]:
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
        layers += [nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
        channels = width
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, config["model"]["classes"])]
    side = config["data"]["image_size"]
    return gpufit.Workload(
        nn.Sequential(*layers, *head),
        batch=lambda size: (torch.zeros(size, 3, side, side), torch.zeros(size, dtype=torch.long)),
        loss=lambda model, batch: cross_entropy(model(batch[0]), batch[1]),
        optimizer=lambda weights: torch.optim.SGD(weights, config["train"]["lr"], momentum=0.9),
    )

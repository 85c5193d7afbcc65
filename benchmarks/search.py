"""Count the trials that each mode of search needs, with real capped processes on the CPU.

Each case's cap is the measured peak at its limit, so that limit is the true answer. Predictions
on a CPU would be exact, so they are put off by up to 5%.
"""

import os
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any

from gpufit.measure.launch import Orders, launch
from gpufit.measure.options import SearchOptions
from gpufit.measure.strategy import Search
from gpufit.measure.trial import Measurement

# The two MLPs have a flat peak at small batches, where the optimizer or the gradients set it.
CASES = [
    ("cnn", 3),
    ("lstm", 7),
    ("language", 12),
    ("cnn", 25),
    ("language", 48),
    ("lstm", 90),
    ("mlp-adam", 170),
    ("mlp-sgd", 350),
    ("cnn", 500),
    ("mlp-adam", 800),
    ("language", 1100),
    ("mlp-sgd", 1500),
]
THRESHOLD = 0.05
GOALS = {"predicted": 3, "guided": 5}


def train(kind: str, batch: int) -> None:
    import torch
    from torch import nn

    model: Any
    if kind == "cnn":
        convolutions = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU()]
        model, inputs = nn.Sequential(*convolutions), torch.rand(batch, 3, 32, 32)
    elif kind == "lstm":
        model, inputs = nn.LSTM(32, 64, 2, batch_first=True), torch.rand(batch, 40, 32)
    elif kind == "language":
        block = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
        model = nn.Sequential(nn.Embedding(1000, 32), block, nn.Linear(32, 1000), nn.LogSoftmax(-1))
        inputs = torch.ones(batch, 16, dtype=torch.long)
    else:
        layers = [part for _ in range(6) for part in (nn.Linear(256, 256), nn.GELU())]
        model, inputs = nn.Sequential(*layers), torch.rand(batch, 2, 256)
    make = torch.optim.SGD if kind == "mlp-sgd" else torch.optim.AdamW
    optimizer = make(model.parameters(), lr=1e-4, foreach=True)
    while True:
        output = model(inputs)
        (output[0] if kind == "lstm" else output).mean().backward()
        del output
        optimizer.step()
        optimizer.zero_grad()


@cache
def measure(kind: str, batch: int, cap: int) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, kind, str(batch)]
        measured = launch(command, Path(folder), Orders(None, cap, steps=2, timeout=300))
    if measured.problem:
        raise RuntimeError(measured.problem)
    return measured


def run_case(kind: str, limit: int) -> dict[str, tuple[int, int]]:
    """For each mode, its trials and its answer."""
    cap = measure(kind, limit, 1 << 40).peak
    prediction = round(limit * (1 + random.Random(limit).uniform(-0.05, 0.05)))
    results = {}
    for name in ("predicted", "guided", "binsearch", "power"):
        mode: Any = "guided" if name == "predicted" else name
        options = SearchOptions(mode=mode, threshold=THRESHOLD)
        seed = prediction if name == "predicted" else None
        search = Search(options.sizes, lambda size: measure(kind, size, cap), cap, options, seed)
        ending, best = search.run(), search.best or 0
        if ending != "bracketed" or not best <= limit < min(search.failed):
            raise RuntimeError(f"{name} on {kind} gave {best} ({ending}) for a limit of {limit}")
        results[name] = len(search.passed) + len(search.failed), best
    cells = "".join(f"{trials:7} ({best:4})" for trials, best in results.values())
    print(f"{kind:9}{limit:6}{cells}", flush=True)
    return results


def main() -> int:
    os.environ["OMP_NUM_THREADS"] = "1"
    print("trials (answer)      predicted        guided     binsearch         power")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        results = list(pool.map(lambda case: run_case(*case), CASES))
    means = {name: mean(result[name][0] for result in results) for name in results[0]}
    print(f"{'mean':8}", *(f"{value:13.2f}" for value in means.values()))
    return any(means[name] > goal for name, goal in GOALS.items())


if __name__ == "__main__":
    sys.exit(train(sys.argv[1], int(sys.argv[2])) if len(sys.argv) == 3 else main())

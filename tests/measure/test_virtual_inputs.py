"""`optimize --virtual` and `search --virtual`, which run the input itself."""

import json
import sys

import pytest

import gpufit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="never run elsewhere")

OPTIONS = """import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--grad-accum", type=int, default=1)
args = parser.parse_args()
batch_size, grad_accum = args.batch_size, args.grad_accum
"""
# A sample takes about 32 MiB.
LOOP = """import torch
open("last.ckpt", "w").close()
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(100):
    for _ in range(grad_accum):
        model(torch.zeros(batch_size, 2**15, 64, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
CONSTANTS = "batch_size = 64\ngrad_accum = 1\n"
CELLS = [{"cell_type": "code", "source": text} for text in ("%time 1\n" + CONSTANTS, LOOP)]
FILES = {
    "train.py": OPTIONS + LOOP,
    "run.sh": "B=64\npython train.py --batch-size $B\n",
    "flat.py": CONSTANTS + LOOP,
    "cells.ipynb": json.dumps({"cells": CELLS, "nbformat": 4}),
}
COMMAND = ["python", "train.py", "--batch-size", "64"]


@pytest.mark.parametrize("given", [COMMAND, "run.sh", "flat.py", "cells.ipynb"], ids=str)
def test_the_input_is_fitted_by_its_own_runs(write, folder, given):
    files = {write(text, name): text for name, text in FILES.items()}
    result = gpufit.optimize(given, target_vram=1800, virtual=True)
    assert (result.verdict, result.basis) == ("fits", "virtual")
    assert {change.key: change.new for change in result.changes} == {
        "batch_size": 32,
        "grad_accum": 2,
    }
    assert {path: path.read_text() for path in files} == files
    assert not [*folder.glob("*.ckpt"), *folder.glob("*.ipynb.py")]


def test_search_runs_a_command(write):
    write(FILES["train.py"], "train.py")
    options = gpufit.SearchOptions(min=16, max=64, threshold=0.5)
    result = gpufit.search(COMMAND, options, target_vram=1800, virtual=True)
    assert (result.basis, result.config, result.command) == ("virtual", None, " ".join(COMMAND))
    assert 24 <= result.batch < 64

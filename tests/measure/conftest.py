import json
import sys

import psutil
import pytest

import gpufit
from gpufit.core.units import MIB
from gpufit.measure.launch import Orders, launch

LOOP = """
import json, os, sys, time, torch
config = json.load(open(sys.argv[1]))
size = config["batch_size"]
model = torch.nn.Linear(256, 256)
optimizer = torch.optim.AdamW(model.parameters())
def step():
    model(torch.zeros(size, 256, 256)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
def train():
    while True:
        step()
"""


@pytest.fixture(autouse=True)
def _leaves_nothing(tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("t")
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    monkeypatch.setenv("TMPDIR", str(scratch))
    yield
    assert list(scratch.glob("gpufit-*")) == []
    assert [p for p in psutil.process_iter(["environ"]) if _is_trial(p, scratch)] == []


def _is_trial(process, scratch):
    in_json = json.dumps(str(scratch)).strip('"')
    return in_json in (process.info["environ"] or {}).get("GPUFIT_TRIAL", "")


@pytest.fixture
def command(write):
    """The command that runs a small training loop, followed by the given code."""

    def make(code):
        return [sys.executable, str(write(LOOP + code, "train.py")), "{config}"]

    return make


@pytest.fixture
def trial(command, write, tmp_path_factory):
    """Runs one trial of that command, at a batch of 2."""

    def run(code, cap_mib=10, gpu=None, **orders):
        words = [*command(code)[:-1], str(write({"batch_size": 2}))]
        chosen = Orders(gpu, cap_mib * MIB, steps=2, timeout=120, **orders)
        return launch(words, tmp_path_factory.mktemp("trial"), chosen)

    return run


@pytest.fixture
def search_script(command, write):
    def search(code, config=None, **options):
        chosen = gpufit.SearchOptions(run=command(code), **{"threshold": 0, **options})
        path = write(config or {"batch_size": 64})
        return gpufit.search(path, chosen, device="cpu", target_vram=10)

    return search

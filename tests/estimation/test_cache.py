import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpufit

STORE = """
from gpufit.core.run import GenericTransformer, Run
from gpufit.estimation import cache
from gpufit.estimation.trace import Kernels, Request, Trace
run = Run(GenericTransformer(8, 1, 8, 8), "causal-lm", 1)
request = Request(run, "train", Kernels.of((8, 9), flash=True))
print("hit" if cache.load(request) else "miss")
cache.store(request, Trace([8], ["weights"], [0]))
"""


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ("worker/techniques/lora.py", "miss"),
        ("virtual_cuda/attention.py", "miss"),
        ("core/run.py", "miss"),
        ("cli/__init__.py", "hit"),
    ],
)
def test_a_change_to_the_code_that_traces_is_a_miss(tmp_path, monkeypatch, changed, expected):
    package = shutil.copytree(Path(gpufit.__file__).parent, tmp_path / "gpufit")
    monkeypatch.setenv("GPUFIT_CACHE_DIR", str(tmp_path / "cache"))

    def look_up():
        return subprocess.check_output([sys.executable, "-c", STORE], cwd=tmp_path, text=True)

    assert look_up().strip() == "miss"
    with (package / changed).open("a") as source:
        source.write("# changed\n")
    assert look_up().strip() == expected

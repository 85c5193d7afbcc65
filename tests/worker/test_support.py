"""A torch that is missing, broken or changed gives a message, in real processes."""

import os
import sys
from contextlib import closing

import pytest

import gpufit
from gpufit.core.run import GenericTransformer, Run
from gpufit.core.versions import installed
from gpufit.estimation.trace import Kernels, Request
from gpufit.estimation.tracer import Tracer, UntraceableError

# Runs a statement as `import torch` ends, and so before gpufit's hook sees the module.
AFTER_IMPORT = """
from importlib.machinery import SourceFileLoader
execute = SourceFileLoader.exec_module
def execute_and_change(self, module):
    execute(self, module)
    if module.__name__ == "torch":
        exec({!r}, dict(torch=module))
SourceFileLoader.exec_module = execute_and_change
"""
MISSING = "import sys; sys.modules['torch'] = None"
BROKEN = """
import sys
class Broken:
    def find_spec(self, name, *_):
        if name == "torch":
            raise OSError("libcudnn.so.9: no such file")
sys.meta_path.insert(0, Broken())
"""
TORCH = f"torch {installed('torch')}"


@pytest.fixture
def at_start_up(write, monkeypatch):
    """Every new Python runs this code first, and finds no trace in the cache."""

    def arrange(code):
        site = write(code, "site/sitecustomize.py").parent
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        monkeypatch.setenv("GPUFIT_CACHE_DIR", str(site))

    return arrange


@pytest.mark.parametrize(
    ("code", "parts"),
    [
        (MISSING, ["torch is not installed", "pip install torch"]),
        (BROKEN, [f"{TORCH} cannot be imported", "libcudnn.so.9", "Reinstall"]),
        (
            AFTER_IMPORT.format(
                "del torch._C._current_graph_task_id\n"
                "del torch.utils._foreach_utils._get_foreach_kernels_supported_devices"
            ),
            [TORCH, "torch._C._current_graph_task_id", "._get_foreach_kernels", "another release"],
        ),
    ],
    ids=["missing", "broken", "renamed"],
)
def test_an_unusable_torch_leaves_the_verdict_unverified(at_start_up, cli, code, parts):
    at_start_up(code)
    result = cli("optimize", "config.json", "--target-vram", 5500, "--json")
    assert (result["verdict"], result["basis"], result["memory"]) == ("unverified", "rules", None)
    assert [part for part in parts if part not in result["warnings"][0]] == []


def test_patching_that_fails_half_way_is_not_tried_again_or_blamed_on_the_model(at_start_up):
    fails_once = """
real = torch._C._dispatch_tls_set_dispatch_key_included
def fail(*_):
    torch._C._dispatch_tls_set_dispatch_key_included = real
    raise TypeError("takes other arguments")
torch._C._dispatch_tls_set_dispatch_key_included = fail
"""
    at_start_up(AFTER_IMPORT.format(fails_once))
    run = Run(GenericTransformer(8, 1, 8, 8), "causal-lm", 1, seq_len=8, layers=1, padded=False)
    with closing(Tracer()) as tracer:
        for _ in range(2):
            with pytest.raises(gpufit.EstimateError, match="takes other arguments") as caught:
                tracer.take(Request(run, "train", Kernels.of((8, 9), flash=True)))
            assert not isinstance(caught.value, UntraceableError)


def test_a_trial_names_what_its_torch_lacks_even_if_the_script_would_hide_it(at_start_up, write):
    at_start_up(AFTER_IMPORT.format("del torch.Tensor.register_post_accumulate_grad_hook"))
    script = "try:\n    import torch\nexcept BaseException:\n    pass"
    options = gpufit.SearchOptions(run=[sys.executable, "-c", script, "{config}"])
    with pytest.raises(gpufit.EstimateError, match="register_post_accumulate_grad_hook") as caught:
        gpufit.search(write({"batch_size": 4}), options, device="cpu")
    assert TORCH in caught.value.message


def test_a_trial_without_torch_says_so(at_start_up, cli):
    at_start_up(MISSING)
    assert "pip install torch" in cli("search", "config.json", "--device", "cpu", status=3).stderr

"""The workloads of real trials, built and trained on the CPU."""

import weakref
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gpufit.core.run import Lora, Preference, Quantization, Run
from gpufit.virtual_cuda.observer import Observer
from gpufit.virtual_cuda.tensors import size_bytes
from gpufit.worker.families import build_workload
from gpufit.worker.loop import Training
from gpufit.worker.techniques import flash_attention, quantization
from tests.model_configs import model

FULL = Run(model("tiny/llama"), "causal-lm", 2, seq_len=16, padded=True)
LORA = replace(FULL, lora=Lora(4, ("q_proj", "v_proj")))
QLORA = replace(LORA, quantization=Quantization(4, "fp16"))


def weight_bytes(workload):
    return sum(map(size_bytes, [*workload.model.parameters(), *workload.model.buffers()]))


def stepped(run):
    """Return the workload after one step, with its gradients."""
    workload = build_workload(run)
    Training(workload, run, "cpu", Observer()).step()
    return workload


def has_finite_gradients(workload):
    trained = [weight for weight in workload.model.parameters() if weight.requires_grad]
    return trained and all(weight.grad.isfinite().all() for weight in trained)


@pytest.fixture
def empty_tensors_hold_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "run",
    [
        QLORA,
        replace(LORA, quantization=Quantization(8, "fp16", upcasts=True), weights="fp16"),
        replace(FULL, head="fused"),
        replace(QLORA, litgpt=True, quantization=Quantization(4, "fp16", copies_embedding=True)),
        replace(QLORA, preference=Preference(True, "copy"), checkpointing=True),
        replace(QLORA, model=model("tiny/bert"), task="sequence-classification", lora=Lora(4)),
    ],
    ids=["4-bit", "8-bit", "fused", "litgpt", "preference", "classifier"],
)
@pytest.mark.usefixtures("empty_tensors_hold_nan")
def test_an_fp16_step_has_finite_gradients_and_the_weights_of_its_trace(take, total, run):
    run = replace(run, autocast="fp16")
    workload = stepped(run)
    assert has_finite_gradients(workload)
    trace = take(replace(run, autocast=None))
    assert weight_bytes(workload) == total(trace, "weights")


def test_a_quantized_model_never_exists_unquantized():
    class Peak(TorchDispatchMode):
        def __init__(self):
            super().__init__()
            self.alive, self.bytes = weakref.WeakSet(), 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result.is_cpu:
                self.alive.add(result.untyped_storage())
                self.bytes = max(self.bytes, sum(storage.nbytes() for storage in self.alive))
            return result

    with Peak() as peak:
        workload = build_workload(replace(QLORA, layers=6))
    assert peak.bytes == pytest.approx(weight_bytes(workload), rel=0.05)
    assert peak.bytes < weight_bytes(build_workload(replace(LORA, layers=6))) / 2


@pytest.mark.parametrize(("bits", "layer"), [(4, "Linear4bit"), (8, "Linear8bitLt")])
@pytest.mark.filterwarnings("ignore:MatMul8bitLt")
def test_bitsandbytes_own_layers_are_used_where_they_can_run(monkeypatch, bits, layer):
    pytest.importorskip("bitsandbytes", "0.46")  # the first release that runs on a CPU
    monkeypatch.setattr(quantization, "_has_bitsandbytes", lambda device: True)
    workload = stepped(replace(LORA, quantization=Quantization(bits, "fp32")))
    layers = [module for module in workload.model.modules() if type(module).__name__ == layer]
    stored = sum(size_bytes(module.weight) for module in layers)
    assert stored == 2 * 128 * (128 + 64 + 64 + 128 + 3 * 512) * bits / 8
    assert has_finite_gradients(workload)


@pytest.mark.parametrize(("litgpt", "unpacked"), [(False, torch.bfloat16), (True, torch.float16)])
def test_bitsandbytes_quantizes_from_the_type_that_the_framework_gives_it(
    monkeypatch, litgpt, unpacked
):
    pytest.importorskip("bitsandbytes", "0.46")
    monkeypatch.setattr(quantization, "_has_bitsandbytes", lambda device: True)
    stored = Quantization(4, "bf16", upcasts=True)
    workload = build_workload(replace(LORA, weights="bf16", litgpt=litgpt, quantization=stored))
    states = [getattr(weight, "quant_state", None) for weight in workload.model.parameters()]
    assert {state.dtype for state in states if state} == {unpacked}


def test_flash_attention_gives_way_to_sdpa_on_a_device_without_it():
    workload = stepped(replace(FULL, attention="flash"))
    assert workload.model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize(
    ("capability", "is_built", "release", "expected"),
    [
        ((7, 5), True, "2.8.3", (False, False)),
        ((8, 6), True, "2.8.3", (True, True)),
        ((8, 6), True, None, (False, True)),
        ((8, 6), False, None, (False, False)),
    ],
)
def test_flash_attention_needs_ampere_and_a_kernel(
    monkeypatch, capability, is_built, release, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    backend = torch.backends.cuda
    monkeypatch.setattr(backend, "is_flash_attention_available", lambda: is_built, raising=False)
    monkeypatch.setattr(flash_attention, "installed", {"flash-attn": release}.get)
    gpu = torch.device("cuda")
    assert (flash_attention.has_package(gpu), flash_attention.has_torch_kernel(gpu)) == expected

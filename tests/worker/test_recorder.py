"""The trace on the meta device against the same steps run for real."""

import pytest
import torch

from gpufit.core.run import Loop, Lora, Run
from gpufit.estimation.trace import Kernels, Request
from gpufit.virtual_cuda.observer import Observer
from gpufit.worker.families import build_workload
from gpufit.worker.loop import Training
from gpufit.worker.tracing import STEPS
from tests.model_configs import model

TEXT = {"seq_len": 128, "attention": "eager", "padded": False}


def real_peak_bytes(run):
    """By the CPU allocator's own reports to the profiler."""
    workload = build_workload(run)
    weights = [*workload.model.parameters(), *workload.model.buffers()]
    with torch.profiler.profile(profile_memory=True) as profiler:
        training = Training(workload, run, "cpu", Observer())
        for _ in range(STEPS):
            training.step()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    alive = peak = sum(weight.untyped_storage().nbytes() for weight in weights)
    for event in sorted(events, key=lambda event: event.start_ns()):
        alive += event.nbytes()
        peak = max(peak, alive)
    return peak


@pytest.mark.parametrize(
    "run",
    [
        Run(model("tiny/llama"), "causal-lm", 8, **TEXT),
        Run(model("tiny/llama"), "causal-lm", 8, 2, checkpointing=True, optimizer="sgd", **TEXT),
        Run(model("tiny/bert"), "masked-lm", 8, loop=Loop("after-step", "backward"), **TEXT),
        Run(model("tiny/llama"), "causal-lm", 8, lora=Lora(8), optimizer="adafactor", **TEXT),
        Run(model("tiny/resnet"), "image-classification", 16, image_size=96, padded=False),
    ],
    ids=["decoder", "decoder-checkpointed", "encoder", "lora", "cnn"],
)
def test_peak_is_within_one_percent_of_a_real_cpu_run(tracer, run):
    trace = tracer.take(Request(run, "train", Kernels.of((8, 6), flash=True)))
    cuda_only = {block for block, kind in enumerate(trace.categories) if kind == "workspace"}
    assert trace.without(cuda_only).peak_bytes() == pytest.approx(real_peak_bytes(run), rel=0.01)

"""The trace on the meta device against the same steps run for real."""

from dataclasses import replace

import pytest
import torch

from gpufit.core.run import Loop, Lora, Run
from gpufit.core.versions import older_than
from gpufit.estimation.estimator import Estimator
from gpufit.estimation.trace import Kernels, Request
from gpufit.virtual_cuda.observer import Observer
from gpufit.worker.families import build_workload
from gpufit.worker.loop import Training
from gpufit.worker.tracing import STEPS
from tests.model_configs import model

TEXT = {"seq_len": 128, "attention": "eager", "padded": False}
LLAMA = Run(model("tiny/llama"), "causal-lm", 4, **TEXT)
AMPERE = Kernels.of((8, 6), flash=True)


def real_peak_bytes(run, then_evaluate=False):
    """By the CPU allocator's own reports to the profiler."""
    workload = build_workload(run)
    weights = [*workload.model.parameters(), *workload.model.buffers()]
    with torch.profiler.profile(profile_memory=True) as profiler:
        training = Training(workload, run, "cpu", Observer())
        for _ in range(STEPS):
            training.step()
        if then_evaluate:
            training.evaluate(run.eval_batch)
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    alive = peak = sum(weight.untyped_storage().nbytes() for weight in weights)
    for event in sorted(events, key=lambda event: event.start_ns()):
        alive += event.nbytes()
        peak = max(peak, alive)
    return peak


def traced_peak_bytes(trace):
    cuda_only = {block for block, kind in enumerate(trace.categories) if kind == "workspace"}
    return trace.without(cuda_only).peak_bytes()


@pytest.mark.parametrize(
    "run",
    [
        Run(model("tiny/llama"), "causal-lm", 8, **TEXT),
        Run(model("tiny/llama"), "causal-lm", 8, 2, checkpointing=True, optimizer="sgd", **TEXT),
        Run(model("tiny/bert"), "masked-lm", 8, loop=Loop("after-step", "backward"), **TEXT),
        Run(model("tiny/llama"), "causal-lm", 8, lora=Lora(8), optimizer="adafactor", **TEXT),
        Run(model("tiny/resnet"), "image-classification", 16, image_size=96, padded=False),
        replace(LLAMA, head="chunked-loss"),
        pytest.param(
            replace(LLAMA, layers=3, checkpointing=True, checkpoint_every=2),
            marks=pytest.mark.skipif(older_than("transformers", 4, 52), reason="all or no layers"),
        ),
    ],
    ids=["decoder", "decoder-checkpointed", "encoder", "lora", "cnn", "chunked-loss", "every-2"],
)
def test_peak_is_within_one_percent_of_a_real_cpu_run(tracer, run):
    trace = tracer.take(Request(run, "train", AMPERE))
    assert traced_peak_bytes(trace) == pytest.approx(real_peak_bytes(run), rel=0.01)


@pytest.mark.parametrize(
    "run",
    [
        replace(LLAMA, micro_batch=1, eval_batch=1, eval_seq_len=512),
        replace(LLAMA, micro_batch=1, eval_batch=16, head="fused", eval_head="model"),
    ],
    ids=["longer", "whole-logits"],
)
def test_an_evaluation_unlike_training_matches_a_real_cpu_run(tracer, run):
    def traced(run):
        (trace,) = Estimator(tracer.take).footprint(run, AMPERE, 0).traces
        return traced_peak_bytes(trace)

    assert traced(run) == pytest.approx(real_peak_bytes(run, then_evaluate=True), rel=0.01)
    assert traced(run) > 1.25 * traced(replace(run, eval_seq_len=None, eval_head=None))

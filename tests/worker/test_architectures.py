"""Models that branch on values, lack a kernel, or leave their buffers to cuDNN."""

import json
from dataclasses import replace

import pytest

from gpufit.core.run import Run, TransformersModel, UserModel
from gpufit.core.versions import older_than
from tests.model_configs import MODELS, model

LLAMA = Run(model("tiny/llama"), "causal-lm", 4, seq_len=96, padded=False)
LAYERS = """
import torch
from torch import nn
import gpufit

class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(24, 8)
        self.experts = nn.ModuleList(nn.Linear(24, 1000) for _ in range(8))

    def forward(self, tokens):
        chosen = self.router(tokens).topk(2).indices
        loss = sum(expert(tokens[(chosen == number).any(-1)]).sum()
                   for number, expert in enumerate(self.experts))
        assert torch.isfinite(loss) and not loss.isnan()
        return loss

def routed(config):
    return gpufit.Workload(Routed(), lambda size: torch.zeros(size, 24))

def layer(config):
    return gpufit.Workload(
        getattr(nn, config["kind"])(**config["options"]),
        lambda size: torch.zeros(size, *config["sample"]),
        lambda model, batch: model(batch)[0].sum(),
    )
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("user") / "layers.py"
    path.write_text(LAYERS)
    return lambda function, **config: replace(
        LLAMA, seq_len=None, model=UserModel(f"{path}:{function}", json.dumps(config))
    )


def variant(kind, **values):
    config = {**MODELS["tiny/llama"], "model_type": kind, **values}
    return replace(LLAMA, model=TransformersModel(kind, json.dumps(config)))


@pytest.mark.parametrize("weights", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize(
    "run",
    [
        variant("mixtral", num_local_experts=4),
        pytest.param(
            variant("qwen3_moe", num_experts=16, moe_intermediate_size=64),
            marks=pytest.mark.skipif(
                older_than("transformers", 4, 51), reason="Qwen3 came with Transformers 4.51"
            ),
        ),
    ],
    ids=["mixtral", "qwen3-moe"],
)
def test_every_expert_is_trained_in_any_dtype(take, total, run, weights):
    trace = take(replace(run, weights=weights))
    assert total(trace, "gradients") == pytest.approx(total(trace, "weights"), rel=1e-3)


def test_a_router_reaches_every_expert_and_crowds_one(take, total, own):
    trace = take(replace(own("routed"), micro_batch=100))
    assert total(trace, "gradients") == 8 * 25 * 1000 * 4
    assert 97 * 1000 * 4 in trace.sizes


@pytest.mark.parametrize("attention", ["sdpa", "flash"])
def test_a_model_without_a_fused_kernel_attends_eagerly(take, attention):
    run = variant("bloom", n_head=4, n_layer=2)
    assert take(replace(run, attention=attention)) == take(replace(run, attention="eager"))


def test_capped_scores_are_built_only_by_litgpt(take):
    run = replace(variant("gemma2", head_dim=32), weights="bf16", attention="flash")
    matrix_bytes = 4 * 4 * 96 * 96 * 4
    assert matrix_bytes not in take(run).sizes
    assert matrix_bytes in take(replace(run, litgpt=True)).sizes


def test_a_convolution_transposes_in_a_workspace_unless_it_is_depthwise(take, own):
    def sizes(groups):
        options = {"in_channels": 8, "out_channels": 8, "kernel_size": 1, "groups": groups}
        trace = take(own("layer", kind="Conv2d", options=options, sample=[8, 32, 32]))
        return [s for s, k in zip(trace.sizes, trace.categories, strict=True) if k == "workspace"]

    assert set(sizes(1)) == {4 * (2 * 4 * 8 * 32 * 32 + 8 * 8)}
    assert sizes(8) == []


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer_is_one_call_that_keeps_its_gates(take, total, own, kind, gates):
    options = {"input_size": 16, "hidden_size": 32, "num_layers": 2, "batch_first": True}
    short, long = (
        take(own("layer", kind=kind, options=options | {"bidirectional": True}, sample=[steps, 16]))
        for steps in (10, 1000)
    )
    assert short.events == long.events
    assert long.peak_bytes() > 4 * 1000 * 2 * 2 * 32 * gates * 4
    assert total(long, "gradients") == total(long, "weights")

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

def taught(config):
    teacher = nn.Linear(24, 1000, bias=False).requires_grad_(False)
    return gpufit.Workload(
        nn.Linear(24, 1, bias=False),
        lambda size: torch.zeros(size, 24),
        lambda model, batch: (model(batch) - teacher(batch)).sum(),
    )

def attending(config):
    def loss(model, batch):
        query, mask = model(batch), batch.new_zeros(96, 96)
        key = query[:, :config["kv_heads"]]
        mask = mask.T if config["transposed"] else mask
        return nn.functional.scaled_dot_product_attention(query, key, key, mask).sum()

    return gpufit.Workload(nn.Linear(8, 8), lambda size: torch.zeros(size, 4, 96, 8), loss)

def shifted(config):
    def loss(model, batch):
        scores = model(batch)
        with torch.autocast("cuda", enabled=torch.is_autocast_enabled(scores.device.type)):
            return scores[:, config["start"]:].log_softmax(-1).sum()

    return gpufit.Workload(nn.Linear(8, 1000), lambda size: torch.zeros(size, 96, 8), loss)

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


@pytest.mark.skipif(older_than("transformers", 5), reason="it may take no attention function")
def test_litgpt_keeps_a_mask_for_each_layer_with_a_window(take):
    def masks(window):
        run = variant("mistral", sliding_window=window)
        run = replace(run, seq_len=200, weights="bf16", attention="flash", litgpt=True)
        return list(take(run).sizes).count(2 * 200 * 200)

    assert masks(None) == 0
    assert masks(64) >= MODELS["tiny/llama"]["num_hidden_layers"]


def test_a_convolution_transposes_in_a_workspace_unless_it_is_depthwise(take, own):
    def sizes(groups):
        options = {"in_channels": 8, "out_channels": 8, "kernel_size": 1, "groups": groups}
        trace = take(own("layer", kind="Conv2d", options=options, sample=[8, 32, 32]))
        return [s for s, k in zip(trace.sizes, trace.categories, strict=True) if k == "workspace"]

    assert set(sizes(1)) == {4 * (2 * 4 * 8 * 32 * 32 + 8 * 8)}
    assert sizes(8) == []


def test_softmax_copies_a_strided_input_and_autocast_answers_for_its_device(take, own):
    def workspace(start):
        trace = take(own("shifted", start=start))
        return {s for s, k in zip(trace.sizes, trace.categories, strict=True) if k == "workspace"}

    assert workspace(1) - workspace(0) == {4 * 4 * 95 * 1000}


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


def test_a_tensor_that_the_model_does_not_register_counts_from_the_start(take, total, own):
    trace = take(own("taught"))
    assert total(trace, "weights") == 4 * 24 * (1 + 1000)
    assert trace.sizes[trace.events[0]] == 4 * 24 * 1000


@pytest.mark.parametrize(
    ("options", "builds_matrix"),
    [
        ({"kv_heads": 4, "transposed": False}, False),
        ({"kv_heads": 4, "transposed": True}, True),
        ({"kv_heads": 1, "transposed": False}, older_than("torch", 2, 14)),
    ],
)
def test_attention_that_no_fused_kernel_takes_builds_its_matrix(take, own, options, builds_matrix):
    assert (4 * 4 * 96 * 96 * 4 in take(own("attending", **options)).sizes) == builds_matrix

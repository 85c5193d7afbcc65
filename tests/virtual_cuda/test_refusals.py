"""What would crash on a GPU in 16 bits is not traced as if it ran."""

import json

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy

import gpufit
from gpufit.core.run import Run, UserModel
from gpufit.estimation.trace import Kernels, Request
from gpufit.estimation.tracer import UntraceableError

ADA = Kernels.of((8, 9), flash=True)


def bce_outside_autocast(hidden):
    with torch.autocast("cuda", enabled=False):
        return LOSSES["bce"](hidden.float())


def rows_like(hidden):
    return torch.arange(len(hidden), device=hidden.device)


def zeros_in_fp32(hidden):
    return torch.zeros_like(hidden, dtype=torch.float32)


LOSSES = {
    "bce": lambda hidden: binary_cross_entropy(hidden.sigmoid(), torch.zeros_like(hidden)),
    "bce outside": bce_outside_autocast,
    "svd": lambda hidden: torch.linalg.svd(hidden).S,
    "index_add": lambda hidden: zeros_in_fp32(hidden).index_add(0, rows_like(hidden), hidden),
    "index_put": lambda hidden: zeros_in_fp32(hidden).index_put_((rows_like(hidden),), hidden),
    "masked_fill": lambda hidden: hidden.masked_fill(hidden > 0, -1e9),
    "masked_fill -inf": lambda hidden: hidden.masked_fill(hidden > 0, -torch.inf),
}


def workload(config):
    return gpufit.Workload(
        nn.Sequential(nn.Linear(64, 4096), nn.GELU(), nn.Linear(4096, 64)),
        lambda size: torch.zeros(size, 64),
        lambda model, batch: LOSSES[config["loss"]](model(batch)).sum(),
    )


def request(loss, autocast):
    model = UserModel(f"{__file__}:workload", json.dumps({"loss": loss}))
    return Request(
        Run(model, "feature-extraction", 4, padded=False, autocast=autocast), "train", ADA
    )


@pytest.mark.parametrize("loss", ["svd", "index_add", "index_put", "masked_fill"])
def test_what_fails_for_real_in_fp16_is_untraceable(tracer, loss):
    with pytest.raises(RuntimeError, match="Half"):
        LOSSES[loss](torch.ones(4, 64, dtype=torch.float16))
    with pytest.raises(UntraceableError, match=loss):
        tracer.take(request(loss, "fp16"))
    assert tracer.take(request(loss, None)).peak_bytes() > 0


@pytest.mark.parametrize("autocast", ["bf16", "fp16"])
def test_autocast_refuses_binary_cross_entropy(tracer, autocast):
    with pytest.raises(UntraceableError, match="BCELoss") as caught:
        tracer.take(request("bce", autocast))
    assert "BCEWithLogitsLoss" in caught.value.hint


@pytest.mark.parametrize(
    ("loss", "autocast"),
    [("bce", None), ("bce outside", "bf16"), ("masked_fill", "bf16"), ("masked_fill -inf", "fp16")],
)
def test_what_runs_for_real_is_traced(tracer, loss, autocast):
    assert tracer.take(request(loss, autocast)).peak_bytes() > 0


@pytest.mark.parametrize(("loss", "switches"), [("bce", False), ("bce outside", True)])
def test_a_plan_uses_mixed_precision_only_where_it_would_run(tracer, write, loss, switches):
    config = write({"batch_size": 2**15, "bf16": False, "loss": loss})
    result = gpufit.optimize(config, target_vram=1500, workload=f"{__file__}:workload")
    assert result.verdict == "fits"
    assert json.loads(result.output.read_text())["bf16"] == switches

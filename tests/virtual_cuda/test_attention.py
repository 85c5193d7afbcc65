from dataclasses import replace

import pytest
import torch

from gpufit.estimation.trace import Kernels
from gpufit.virtual_cuda.attention import choose_backend

MASK = torch.empty(16, 16, device="meta")
ONE_HEAD = {"kv_heads": 1, "enable_gqa": False}


def backend(
    capability,
    dtype,
    *,
    width=64,
    kv_heads=8,
    enable_gqa=True,
    mask=None,
    offset=0,
    trained="query",
    **kernels,
):
    def tensor(name, heads):
        flat = torch.empty(offset + 2 * heads * 16 * width, dtype=dtype, device="meta")
        return flat[offset:].view(2, heads, 16, width).requires_grad_(name == trained)

    return choose_backend(
        replace(Kernels.of(capability, flash=True), **kernels),
        tensor("query", 8),
        tensor("key", kv_heads),
        tensor("value", kv_heads),
        mask=mask,
        dropout=0.0,
        causal=mask is None,
        enable_gqa=enable_gqa,
    )


@pytest.mark.parametrize(
    ("capability", "dtype", "options", "expected"),
    [
        ((8, 9), torch.bfloat16, {}, "flash"),
        ((8, 9), torch.bfloat16, {"kv_heads": 2}, "flash"),
        ((8, 9), torch.bfloat16, {"mask": MASK}, "efficient"),
        ((8, 9), torch.bfloat16, {"mask": MASK.T}, "math"),
        ((8, 9), torch.bfloat16, {"mask": MASK[:, :1].expand(16, 16)}, "math"),
        ((8, 9), torch.bfloat16, ONE_HEAD | {"efficient_groups": False}, "math"),
        ((8, 9), torch.bfloat16, ONE_HEAD | {"efficient_groups": True}, "flash"),
        ((7, 5), torch.float16, ONE_HEAD | {"efficient_groups": True}, "efficient"),
        ((8, 9), torch.float32, {"offset": 2}, "math"),
        ((8, 9), torch.bfloat16, {"flash": False}, "efficient"),
        ((8, 9), torch.float32, {}, "efficient"),
        ((8, 9), torch.float32, {"width": 30}, "math"),
        ((8, 9), torch.float16, {"width": 200}, "efficient"),
        ((8, 9), torch.float16, {"width": 200, "trained": "value"}, "efficient"),
        ((8, 9), torch.float16, {"width": 200, "trained": None}, "flash"),
        ((8, 0), torch.float16, {"width": 200}, "flash"),
        ((7, 5), torch.float16, {}, "efficient"),
        ((7, 5), torch.bfloat16, {}, "math"),
    ],
)
def test_chooses_the_kernel_that_cuda_would(capability, dtype, options, expected):
    assert backend(capability, dtype, **options) == expected


def test_grouped_heads_without_flash_depend_on_the_torch_release():
    expected = "efficient" if torch.__version__ >= "2.14" else "math"
    assert backend((7, 5), torch.float16, kv_heads=2) == expected

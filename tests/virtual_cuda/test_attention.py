import pytest
import torch

from gpufit.estimation.trace import Kernels
from gpufit.virtual_cuda.attention import choose_backend


def backend(capability, dtype, *, width=64, kv_heads=8, masked=False, flash=True):
    query = torch.empty(2, 8, 16, width, dtype=dtype, device="meta", requires_grad=True)
    key = torch.empty(2, kv_heads, 16, width, dtype=dtype, device="meta")
    kernels = Kernels.of(capability, flash=flash)
    return choose_backend(kernels, query, key, key, masked=masked, dropout=0.0, causal=True)


@pytest.mark.parametrize(
    ("capability", "dtype", "options", "expected"),
    [
        ((8, 9), torch.bfloat16, {}, "flash"),
        ((8, 9), torch.bfloat16, {"kv_heads": 2}, "flash"),
        ((8, 9), torch.bfloat16, {"masked": True}, "efficient"),
        ((8, 9), torch.bfloat16, {"flash": False}, "efficient"),
        ((8, 9), torch.float32, {}, "efficient"),
        ((8, 9), torch.float32, {"width": 30}, "math"),
        ((8, 9), torch.float16, {"width": 200}, "efficient"),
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

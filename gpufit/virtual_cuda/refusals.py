"""Calls that fail on a GPU in 16 bits or in mixed precision, although the meta device takes them.

A run that makes one would crash, so it must not be said to fit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from gpufit.core.errors import EstimateError

aten = torch.ops.aten

# LAPACK and cuSOLVER have no 16-bit routines, and autocast does not cast for them.
_DECOMPOSITIONS = """_linalg_det _linalg_eigh _linalg_slogdet _linalg_solve_ex _linalg_svd
linalg_cholesky_ex linalg_lu_factor_ex linalg_qr linalg_solve_triangular""".split()


def check(func: Any, args: tuple[Any, ...]) -> None:
    if func in _CHECKS:
        _CHECKS[func](func, *args)


def refuse_binary_cross_entropy(*_: Any, **__: Any) -> None:
    """CUDA's autocast kernel for it, in torch's ATen/autocast_mode.cpp, only raises an error."""
    raise EstimateError(
        "the model calls binary_cross_entropy or BCELoss, which CUDA refuses in mixed precision",
        "Train in fp32, or use BCEWithLogitsLoss in place of the sigmoid and the loss.",
    )


def _decomposition(func: Any, matrix: torch.Tensor, *_: Any) -> None:
    if matrix.dtype in (torch.float16, torch.bfloat16):
        raise EstimateError(
            f"the model calls {func} in {matrix.dtype}, which CUDA does not support",
            "Train in fp32, or call .float() on its input.",
        )


def _indexed_write(func: Any, target: torch.Tensor, *args: Any) -> None:
    source = next(arg for arg in reversed(args) if isinstance(arg, torch.Tensor))
    # A single value may be written as a scalar, whose dtype does not matter.
    if source.dtype != target.dtype and source.numel() > 1:
        raise EstimateError(
            f"the model writes {source.dtype} values into a {target.dtype} tensor by index "
            f"({func}), which CUDA refuses",
            "Train in fp32, or cast the values to the tensor's dtype.",
        )


def _masked_fill(func: Any, target: torch.Tensor, mask: torch.Tensor, value: float) -> None:
    if target.dtype == torch.float16 and torch.finfo(target.dtype).max < abs(value) < torch.inf:
        raise EstimateError(
            f"the model fills an fp16 tensor with {value:g} ({func}), which overflows",
            "Train in bf16 or fp32, or fill with torch.finfo(tensor.dtype).min.",
        )


_CHECKS: dict[Any, Callable[..., None]] = {
    **{
        getattr(aten, name).default: _decomposition
        for name in _DECOMPOSITIONS
        if hasattr(aten, name)
    },
    aten.index_add.default: _indexed_write,
    aten.index_add_.default: _indexed_write,
    aten.index_copy.default: _indexed_write,
    aten.index_copy_.default: _indexed_write,
    aten.index_put_.default: _indexed_write,
    aten.masked_fill.Scalar: _masked_fill,
    aten.masked_fill_.Scalar: _masked_fill,
}

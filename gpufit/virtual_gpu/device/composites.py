"""Attention and recurrent layers, which would ask the real GPU or cuDNN which kernel to take."""

from __future__ import annotations

import warnings
from functools import partial

import torch

from gpufit.virtual_cuda import attention, backports, recurrent
from gpufit.virtual_gpu.device.kernels import library
from gpufit.virtual_gpu.device.meter import meter


def install() -> None:
    backports.add_meta_kernels(library("aten"))
    attend = partial(attention.attend, meter.kernels)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being overridden
        for key in ("AutogradCUDA", "CUDA"):  # inference mode skips the first
            library("aten").impl("scaled_dot_product_attention", attend, key)
            recurrent.install(library("aten"), key)
    torch.nn.RNNBase.flatten_parameters = lambda self: None  # type: ignore[method-assign]
    torch.backends.mha.set_fastpath_enabled(False)  # its kernel hides what it allocates

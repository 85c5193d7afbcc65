"""CUDA's autocast, for meta tensors, which torch's own autocast leaves alone.

The CPU's autocast key is borrowed for it: that is the one which `torch.autocast` can switch on
without a GPU, and which checkpointing restores when it recomputes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from gpufit.virtual_cuda.refusals import refuse_binary_cross_entropy
from gpufit.virtual_cuda.tensors import map_tensors, tensors_in

KEY = torch._C.DispatchKey.AutocastCPU

# The lists in torch's ATen/autocast_mode.h. Whatever else CUDA autocasts runs in fp32.
LOWER = frozenset(
    """_convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d
    conv_transpose3d convolution prelu addmm addmv addr matmul einsum mm mv linalg_vecdot linear
    addbmm baddbmm bmm chain_matmul linalg_multi_dot _thnn_fused_lstm_cell _thnn_fused_gru_cell
    lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell _scaled_dot_product_flash_attention
    scaled_dot_product_attention cudnn_convolution cudnn_convolution_transpose _cudnn_rnn""".split()
)
FP32_RESULT = frozenset(
    "prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm sum".split()
)
WIDEST = frozenset(
    """addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot
    scatter_add""".split()
)

# As on CUDA, a trainable weight is cast once and the copy kept until autocast ends.
_weight_casts: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}


def install(library: torch.library.Library) -> None:
    for_cuda = set(torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"))
    for_cpu = set(torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCPU"))
    if "aten::linear" not in for_cuda:
        raise LookupError("linear is not among the operations registered for AutocastCUDA")
    for qualified in for_cuda | for_cpu:
        namespace, _, name = qualified.partition("::")
        if namespace != "aten":
            continue
        kernel = _kernel(name) if qualified in for_cuda else torch.library.fallthrough_kernel
        library.impl(name, kernel, "AutocastCPU")
    # Meta tensors do not carry the key. It stays excluded outside `torch.autocast`.
    torch._C._dispatch_tls_set_dispatch_key_included(KEY, True)

    start, clear = torch.autocast.__init__, torch.clear_autocast_cache
    is_enabled = torch.is_autocast_enabled

    def start_on_cpu(self: torch.autocast, device_type: str, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda" and not args and kwargs.get("dtype") is None:
            kwargs["dtype"] = torch.float16
        start(self, "cpu", *args, **kwargs)

    def clear_casts() -> None:
        _weight_casts.clear()
        clear()

    def is_enabled_on_meta(device_type: str = "cuda") -> bool:
        """Transformers 5.0 to 5.3 asks about a tensor's device, and torch refuses "meta"."""
        return is_enabled("cpu" if device_type == "meta" else device_type)

    torch.is_autocast_enabled = is_enabled_on_meta
    torch.autocast.__init__ = start_on_cpu  # type: ignore[method-assign]
    torch.clear_autocast_cache = clear_casts


def _kernel(name: str) -> Callable[..., Any]:
    base, _, overload = name.partition(".")
    if base == "binary_cross_entropy":
        return refuse_binary_cross_entropy
    operation = getattr(getattr(torch.ops.aten, base), overload or "default")

    def run(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(KEY)):
            if base in FP32_RESULT:
                given = any(isinstance(arg, torch.dtype) for arg in (*args, *kwargs.values()))
                if _is_eligible(args[0]) and not given:
                    kwargs["dtype"] = torch.float32
            else:
                cast = partial(_cast, _dtype_for(base, args))
                args, kwargs = map_tensors(cast, args), map_tensors(cast, kwargs)
            return operation(*args, **kwargs)

    return run


def _dtype_for(base: str, args: tuple[Any, ...]) -> torch.dtype:
    lower = torch.get_autocast_dtype("cpu")
    if base in WIDEST:
        dtypes = [tensor.dtype for tensor in tensors_in(args) if _is_eligible(tensor)]
        return reduce(torch.promote_types, dtypes, lower)
    return lower if base in LOWER else torch.float32


def _is_eligible(tensor: torch.Tensor) -> bool:
    return tensor.is_meta and tensor.is_floating_point() and tensor.dtype != torch.float64


def _cast(dtype: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
    if not _is_eligible(tensor) or tensor.dtype == dtype:
        return tensor
    is_weight = tensor.requires_grad and tensor.is_leaf and not tensor._is_view()
    if not (is_weight and tensor.dtype == torch.float32 and torch.is_autocast_cache_enabled()):
        return tensor.to(dtype)
    if id(tensor) not in _weight_casts:
        _weight_casts[id(tensor)] = tensor, tensor.to(dtype)
    return _weight_casts[id(tensor)][1]

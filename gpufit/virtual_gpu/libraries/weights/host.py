"""Keep a model's large weights on the host unwritten, whatever the program does to set them up.

A tensor is a weight once it is a Parameter. An operation that is not listed here runs as usual,
and costs memory and time. Any other tensor is data, and keeps its values.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType, ModuleType
from typing import Any

import torch
from torch.jit._builtins import _register_builtin
from torch.overrides import handle_torch_function, has_torch_function
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_leaves, tree_map_only

from gpufit.virtual_gpu.libraries.weights import unwritten
from gpufit.virtual_gpu.libraries.weights.patching import wrap
from gpufit.virtual_gpu.libraries.weights.unwritten import is_large, is_unwritten_on_host

Operation = Callable[..., Any]

# Up to this many elements, what a constructor makes is quick to compute, and might be data.
MOST_COMPUTED = 1 << 22

_RANDOM_FILLS = "normal_ uniform_".split()
_IN_PLACE = """
    copy_ fill_ zero_ add_ sub_ mul_ div_ lerp_ clamp_ erfinv_ bernoulli_ masked_fill_ addcmul_
    addcdiv_ __iadd__ __isub__ __imul__ __itruediv__ __setitem__
""".split()
_METHODS = """
    clone contiguous reshape repeat type type_as new_zeros new_empty mul div add sub
    __mul__ __rmul__ __truediv__ __add__ __sub__ __matmul__
""".split()
_FUNCTIONS = "cat stack clone empty_like zeros_like randn_like".split()
_CASTS: dict[str, Any] = {"half": torch.half, "bfloat16": torch.bfloat16, "float": torch.float}
_CASTS |= {"double": torch.double, "cpu": torch.device("cpu")}


def install(_: ModuleType) -> None:
    wrap(torch.nn.Parameter, "__new__", _new_parameter)
    for name in vars(torch.nn.init).copy():
        if name.endswith("_") and not name.startswith("_"):
            wrap(torch.nn.init, name, _initialise)
    for name in _RANDOM_FILLS:
        wrap(torch.Tensor, name, _initialise)
    for name in _IN_PLACE:
        wrap(torch.Tensor, name, _write)
    for name in _METHODS:
        wrap(torch.Tensor, name, _compute)
    for name, target in _CASTS.items():
        wrap(torch.Tensor, name, partial(_cast, target))
    wrap(torch.Tensor, "to", _move)
    wrap(torch.Tensor, "cuda", _move_to_gpu)
    wrap(torch.UntypedStorage, "clone", _clone_storage)
    wrap(torch.UntypedStorage, "resize_", _resize_storage)
    replacements: dict[str, Operation] = dict.fromkeys(_FUNCTIONS, _compute)
    replacements |= dict.fromkeys(("empty", "zeros"), partial(_make, unwritten.lazy_zeros))
    replacements |= dict.fromkeys(("rand", "randn"), partial(_make, unwritten.new))
    for name, replacement in replacements.items():
        _replace_function(name, replacement)
    lazy = vars(torch.nn.parameter)["UninitializedTensorMixin"]  # it lists the methods it allows
    lazy._allowed_methods += [
        getattr(torch.Tensor, name) for name in (*_CASTS, "to", "cuda", "copy_")
    ]


def adapt_merging(tuners: ModuleType) -> None:
    """PEFT merges with autograd on, which would have the host compute every product."""

    def merge(original: Operation, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        on_host = all(weight.is_cpu for weight in tuner.parameters())
        with torch.set_grad_enabled(torch.is_grad_enabled() and not on_host):
            return original(tuner, *args, **kwargs)

    if hasattr(tuners.BaseTuner, "merge_and_unload"):  # older releases have it in each tuner
        wrap(tuners.BaseTuner, "merge_and_unload", merge)


def _replace_function(name: str, replacement: Operation) -> None:
    """Whatever knows one of torch's functions by its identity has to know the new one."""
    original, factories = getattr(torch, name), _device_constructors()

    def function(*args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.values())
        if operands and isinstance(operands[0], list | tuple):
            operands += tuple(operands[0])
        if has_torch_function(operands):
            return handle_torch_function(function, operands, *args, **kwargs)
        return replacement(original, *args, **kwargs)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "torch", original.__doc__
    setattr(torch, name, function)
    _register_builtin(function, f"aten::{name}")  # for TorchScript
    if original in factories:
        factories.add(function)  # for `with torch.device(...)`


def _new_parameter(
    original: Operation, cls: type, data: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if is_large(data) and data.is_floating_point() and not unwritten.is_unwritten(data):
        is_whole = data.nbytes == data.untyped_storage().nbytes()
        if data.is_cuda:
            unwritten.marked(data)
        elif data.is_cpu and is_whole:
            data = unwritten.like(data)
    return original(cls, data, *args, **kwargs)


def _make(lazily: Operation, original: Operation, *args: Any, **kwargs: Any) -> Any:
    shape = args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args
    if not _is_huge(shape) or "out" in kwargs or "memory_format" in kwargs or not _in_constructor():
        return original(*args, **kwargs)
    sample = original(0, **kwargs)
    if not sample.is_cpu or not sample.is_floating_point() or sample.layout != torch.strided:
        return original(*args, **kwargs)
    return lazily(shape, sample.dtype).requires_grad_(sample.requires_grad)


def _initialise(original: Operation, *args: Any, **kwargs: Any) -> Any:
    tensor = args[0] if args else kwargs.get("tensor")
    if tensor is not None and is_large(tensor) and tensor.is_cpu:
        if is_unwritten_on_host(tensor):
            return tensor
        if _is_huge(tensor.shape) and _in_constructor():
            return unwritten.marked(tensor)
    return original(*args, **kwargs)


def _write(original: Operation, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if is_unwritten_on_host(tensor) and not _is_recorded([tensor, *args]):
        return tensor
    return original(tensor, *args, **kwargs)


def _compute(original: Operation, *args: Any, **kwargs: Any) -> Any:
    """A large result of weights alone is a weight."""
    first = args[0] if args else None
    if isinstance(first, list | tuple) and first:
        first = first[0]
    if is_unwritten_on_host(first) and "out" not in kwargs and _on_weights_alone(args, kwargs):
        stand_ins, options = tree_map_only(torch.Tensor, unwritten.on_meta, (args, kwargs))
        options.pop("device", None)
        result = original(*stand_ins, **options)
        if is_large(result) and result.is_meta and not _is_view(result, tree_leaves(stand_ins)):
            return unwritten.like(result).requires_grad_(result.requires_grad)
    return original(*args, **kwargs)


def _on_weights_alone(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    leaves = tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    names_type = any(isinstance(leaf, str | type) for leaf in args)  # as in torch.cuda.HalfTensor
    if names_type or _is_recorded(tensors) or str(kwargs.get("device") or "cpu") != "cpu":
        return False
    return all(
        is_unwritten_on_host(one) or (one.is_cpu and one.numel() <= unwritten.MOST_WRITTEN)
        for one in tensors
    )


def _is_view(result: torch.Tensor, inputs: list[Any]) -> bool:
    storage = result.untyped_storage()
    return any(one.untyped_storage() is storage for one in inputs if torch.is_tensor(one))


def _cast(target: Any, original: Operation, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if unwritten.is_unwritten(tensor) and not args:
        return torch.Tensor.to(tensor, target, **kwargs)
    return original(tensor, *args, **kwargs)


def _move(original: Operation, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if not unwritten.is_unwritten(tensor) or _is_recorded([tensor]):
        return original(tensor, *args, **kwargs)
    options = {name: value for name, value in kwargs.items() if name != "copy"}
    device, dtype, _, memory_format = torch._C._nn._parse_to(*args[:3], **options)
    device = device or tensor.device
    if device.type != "cpu":
        return unwritten.marked(original(_as_weight(tensor), *args, **kwargs))
    stand_in = unwritten.on_meta(tensor)
    copy = kwargs.get("copy", False) or not tensor.is_cpu
    result = original(stand_in, dtype=dtype, memory_format=memory_format, copy=copy)
    return tensor if result is stand_in else unwritten.like(result)


def _move_to_gpu(original: Operation, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if not is_unwritten_on_host(tensor) or _is_recorded([tensor]):
        return original(tensor, *args, **kwargs)
    return unwritten.marked(original(_as_weight(tensor), *args, **kwargs))


def _as_weight(tensor: torch.Tensor) -> torch.Tensor:
    """The GPU keeps no values of a Parameter, and counts it among the weights."""
    if tensor.is_cpu and type(tensor) is torch.Tensor:
        return torch.nn.Parameter(tensor, requires_grad=False)
    return tensor


def _clone_storage(original: Operation, storage: torch.UntypedStorage) -> Any:
    """`copy.deepcopy` of a tensor that is no Parameter, such as one in a state dict."""
    if unwritten.has_mark(storage) and storage.device.type == "cpu":
        return unwritten.new([storage.nbytes()], torch.uint8).untyped_storage()
    return original(storage)


def _resize_storage(original: Operation, storage: torch.UntypedStorage, size: int) -> Any:
    """FSDP frees a weight in this way. A mapping cannot be resized, and holds nothing to free."""
    if unwritten.has_mark(storage) and storage.device.type == "cpu" and size <= storage.nbytes():
        return storage
    return original(storage, size)


def _is_recorded(values: list[Any]) -> bool:
    """Autograd has to see the operation."""
    return torch.is_grad_enabled() and any(getattr(one, "requires_grad", False) for one in values)


def _is_huge(shape: Any) -> bool:
    return all(type(length) is int for length in shape) and math.prod(shape) > MOST_COMPUTED


def _in_constructor() -> bool:
    """The innermost object that is being constructed is a Module, and not a Dataset within one."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "__init__":
        frame = frame.f_back
    return frame is not None and isinstance(frame.f_locals.get("self"), torch.nn.Module)

"""Record the birth and death of every storage on the meta device."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn import Parameter
from torch.utils._python_dispatch import TorchDispatchMode

from gpufit.estimation.trace import Category, Kernels, Trace
from gpufit.virtual_cuda import limits, refusals, scratch
from gpufit.virtual_cuda.observer import Observer
from gpufit.virtual_cuda.tensors import storage_id, tensors_in
from gpufit.virtual_cuda.values import Values


class Recorder(TorchDispatchMode, Observer):
    """Sees each operation below autograd, and follows its outputs through weak references."""

    def __init__(self, kernels: Kernels, model: torch.nn.Module) -> None:
        super().__init__()
        self._kernels = kernels
        self._values = Values()
        self._sizes: list[int] = []
        self._categories: list[Category] = []
        self._events: list[int] = []
        self._last_step = 0
        self._alive: dict[int, tuple[int, weakref.ref[Any]]] = {}
        self._category: Category = "activations"
        self._has_workspace: set[bool] = set()
        linears = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
        self._classes = _classes(linears)
        self._weight_shapes = {tuple(sorted(weight.shape)) for weight in model.parameters()}
        for module in model.modules():  # in the order of `model.to("cuda")`
            for weight in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                self._follow(weight, "weights")

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and skipping costs time at every operation

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.is_view:  # it shares its base's storage, and so its values
            return func(*args, **kwargs)
        refusals.check(func, args)
        inputs = [tensor for tensor in tensors_in((args, kwargs)) if tensor.is_meta]
        for tensor in inputs:
            if storage_id(tensor) not in self._alive:
                self._follow_from_start(tensor)
        result = self._values.run(func, args, kwargs, inputs)
        outputs = [tensor for tensor in tensors_in(result) if tensor.is_meta]
        copies_weight = func is torch.ops.aten._to_copy.default and isinstance(args[0], Parameter)
        for tensor in outputs:
            self._follow(tensor, "weights" if copies_weight else self._classify(tensor))
        if outputs and func in scratch.USES_CUBLAS:
            self._allocate_workspace()
        if outputs and (sizes := scratch.temporaries(func, args, outputs[0])):
            blocks = [self._allocate(size, "workspace") for size in sizes if size]
            self._events.extend(~block for block in reversed(blocks))
        return result

    def label(self, tensors: Iterable[torch.Tensor], category: Category) -> None:
        for tensor in tensors:
            if entry := self._alive.get(storage_id(tensor)):
                self._categories[entry[0]] = category

    @contextmanager
    def labelling(self, category: Category) -> Iterator[None]:
        previous, self._category = self._category, category
        try:
            yield
        finally:
            self._category = previous

    def begin_step(self) -> None:
        self._last_step = len(self._events)

    def trace(self) -> Trace:
        sizes, categories, events = self._sizes.copy(), self._categories.copy(), self._events.copy()
        return Trace(sizes, categories, events, last_step=self._last_step)

    def _classify(self, tensor: torch.Tensor) -> Category:
        """What a tensor is for, as far as its shape tells. It only affects the breakdown."""
        if self._category != "activations" or tensor.dim() < 2:
            return self._category
        if tensor.shape[-1] == self._classes:
            is_gradient = tuple(sorted(tensor.shape)) in self._weight_shapes
            return "gradients" if is_gradient else "logits"
        return "activations"

    def _follow(self, tensor: torch.Tensor, category: Category) -> None:
        storage = tensor.untyped_storage()
        key = storage._cdata
        if key not in self._alive and storage.nbytes():
            block = self._allocate(storage.nbytes(), category)
            self._alive[key] = block, weakref.ref(storage, partial(self._free, key))

    def _follow_from_start(self, tensor: torch.Tensor) -> None:
        """Count a tensor that was made with the model, but is neither a parameter nor a buffer.

        bitsandbytes keeps its scales so, and a loss may hold a whole second model.
        """
        if tensor.untyped_storage().nbytes():
            self._follow(tensor, "weights")
            self._events.insert(0, self._events.pop())
            self._last_step += 1

    def _allocate(self, size: int, category: Category) -> int:
        limits.check(len(self._sizes), limits.MOST_TENSORS, "tensors")
        self._events.append(len(self._sizes))
        self._sizes.append(size)
        self._categories.append(category)
        return len(self._sizes) - 1

    def _free(self, key: int, _: object) -> None:
        self._events.append(~self._alive.pop(key)[0])

    def _allocate_workspace(self) -> None:
        """cuBLAS keeps one workspace a thread, and on a GPU backward has a thread of its own."""
        in_backward = torch._C._current_graph_task_id() >= 0
        if in_backward not in self._has_workspace:
            self._has_workspace.add(in_backward)
            self._allocate(self._kernels.cublas_workspace_bytes, "workspace")


def _classes(linears: list[torch.nn.Linear]) -> int | None:
    """The width of the logits: that of the last linear layer, if no other layer takes it in."""
    if linears and all(layer.in_features != linears[-1].out_features for layer in linears):
        return linears[-1].out_features
    return None

"""Notice the steps of a loop that changes its weights without torch.optim."""

from __future__ import annotations

from typing import Any

import torch

from gpufit.virtual_cuda.tensors import tensors_in
from gpufit.virtual_gpu.device.tensors import memory_of
from gpufit.virtual_gpu.watch import labels


class OwnUpdates:
    def __init__(self) -> None:
        self._states: set[tuple[int, int]] = set()

    def have_happened(self, outputs: Any) -> bool:
        """Whether most of the weights behind a loss have changed since the last call."""
        weights = _leaves(outputs)
        labels.label_weights([w for w in weights if memory_of(w).category != "weights"])
        before = self._states
        self._states = {(weight.data_ptr(), memory_of(weight).writes) for weight in weights}
        return bool(before) and 2 * len(before & self._states) < len(before)


def _leaves(outputs: Any) -> list[torch.Tensor]:
    waiting, seen = [tensor.grad_fn for tensor in tensors_in(outputs)], set()
    while waiting:
        if (node := waiting.pop()) and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    leaves = [node.variable for node in seen if hasattr(node, "variable")]
    return [leaf for leaf in leaves if leaf.is_cuda]

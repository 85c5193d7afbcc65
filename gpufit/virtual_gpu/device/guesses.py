"""The values that only a real run could know: what is made up for them, and who read it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from gpufit.core.doubts import TRAINING_STATE
from gpufit.virtual_cuda.experts import crowded_routing
from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.places import Place, here, is_own

aten = torch.ops.aten

_CHOICES = {aten.argmax, aten.argmin, aten.max, aten.min, aten.multinomial, aten.median}


class Guesses:
    """Numbers are 1, and masks keep everything. Every other pass halves numbers and counts, so
    that a tensor whose size rests on one is seen to change."""

    def __init__(self) -> None:
        self.places: dict[str, dict[Place, None]] = {}  # by the kind of value, in order
        self.branches: dict[str, Place] = {}  # each with the way that it went, the latest last
        self.passes = 0
        self.tables_read = 0  # tensors of floats, with several dimensions, that went to the host
        self.is_printing = False  # torch looks at a tensor in many ways to choose its format
        self._first_read: set[Place] = set()  # whole numbers that the program's own code read
        self._read_again: set[Place] = set()
        self.decided_a_size = False

    @property
    def halves(self) -> bool:
        """Once a mask has selected elements, its count must agree with them."""
        return self.passes % 2 == 1 and not self.decided_a_size

    def plain(self, tensor: torch.Tensor) -> torch.Tensor:
        """Contents for a tensor of which nothing is known."""
        value = 0.5 if self.halves and tensor.is_floating_point() else 1
        return torch.full((), value, dtype=tensor.dtype, device="cpu").expand(tensor.shape)

    def shown(self, contents: torch.Tensor) -> torch.Tensor:
        """Note that the program reads made-up contents, and return what it is to find."""
        place = here()
        if self.is_printing:
            self._note("numbers", place)
            return contents
        if contents.dtype != torch.bool:
            self._note("numbers" if contents.is_floating_point() else "whole numbers", place)
            if not contents.is_floating_point() and contents.numel() == 1 and is_own(place.file):
                is_first = not self.passes and place not in self._first_read
                (self._first_read if is_first else self._read_again).add(place)
            return contents
        if contents.numel() > 1:
            self._note("masks", place)
            return contents & _every_other(contents) if self.halves else contents
        self._note("branches", place)
        if f"{place} {bool(contents)}" in channel.orders.reversed_branches:
            return ~contents
        self.branches.pop(f"{place} {bool(contents)}", None)
        self.branches[f"{place} {bool(contents)}"] = place
        return contents

    def decide_size(self) -> None:
        """torchmetrics selects among a batch's predictions, and only counts what it gets."""
        if "/torchmetrics/functional/classification/" in here().file:
            self._note("masks", here())
        elif not self.is_printing:
            self.decided_a_size = True
            self._note("sizes", here())

    def add_notes(self) -> None:
        # No later pass shows what rests on a count that is read only once, before training.
        for place in self._first_read - self._read_again:
            self._note("sizes", place)
        listed = {kind: ", ".join(map(str, places)) for kind, places in self.places.items()}
        if sizes := listed.pop("sizes", None):
            message = f"A tensor's size may rest on values that only a real run has, at {sizes}."
            channel.doubt(message, "either", TRAINING_STATE)
        if listed:
            kinds = "; ".join(f"{kind} at {places}" for kind, places in listed.items())
            channel.assume(f"Values that the program read from the GPU were guessed: {kinds}.")

    def _note(self, kind: str, place: Place) -> None:
        self.places.setdefault(kind, {})[place] = None


guesses = Guesses()


def install() -> None:
    spell = torch._tensor_str._str

    def spell_and_note(*args: Any, **kwargs: Any) -> str:
        guesses.is_printing = True
        try:
            return str(spell(*args, **kwargs))
        finally:
            guesses.is_printing = False

    torch._tensor_str._str = spell_and_note


def maker(
    op: Any, args: tuple[Any, ...], output: torch.Tensor
) -> Callable[[], torch.Tensor] | None:
    """How to make up an operation's integer result, where all ones would not be a possible one."""
    packet, source = op.overloadpacket, args[0] if args else None
    if not isinstance(source, torch.Tensor) or not source.dim():
        return None
    dims = [arg for arg in args[1:] if type(arg) is int]
    if packet is aten.topk:
        dim = dims[1] if len(dims) > 1 else -1
        return partial(crowded_routing, output.shape, dim, source.shape[dim])
    if packet in (aten.sort, aten.argsort):
        return partial(_in_order, output.shape, dims[0] if dims else -1)
    if packet in _CHOICES and output.dtype == torch.long:
        dims = [-1] if packet is aten.multinomial else dims
        return partial(_chosen, output.shape, source.shape[dims[0]] if dims else source.numel())
    if packet in (aten.sum, aten.count_nonzero):
        return partial(_counted, output.shape, source.numel() // output.numel())
    return None


def _in_order(shape: torch.Size, dim: int) -> torch.Tensor:
    along = [size if at == dim % len(shape) else 1 for at, size in enumerate(shape)]
    return torch.arange(shape[dim], device="cpu").view(along).expand(shape)


def _chosen(shape: torch.Size, choices: int) -> torch.Tensor:
    """From the middle of the range, since a vocabulary has its end of text at either end."""
    first = choices // (4 if guesses.halves else 2)
    return (torch.arange(shape.numel(), device="cpu").view(shape) + first) % choices


def _counted(shape: torch.Size, most: int) -> torch.Tensor:
    return torch.full(shape, most // 2 if guesses.halves else most, device="cpu")


def _every_other(like: torch.Tensor) -> torch.Tensor:
    return torch.arange(like.numel(), device="cpu").view(like.shape) % 2 == 0

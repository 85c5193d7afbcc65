"""Batch makers for workloads whose samples vary in length.

    speech, text = inputs.audio(16000 * 20), inputs.tokens(240, output=True)
    batch = inputs.Batch(speech, inputs.lengths(speech), text)

`batch(8)` makes 8 samples at these lengths. A search by buckets asks for other lengths.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

__all__ = ["Batch", "audio", "constant", "lengths", "mask", "tokens"]

# From the batch size, and the input and output lengths of a bucket, if there is one.
Part = Callable[[int, int | None, int | None], Any]


@dataclass(frozen=True)
class _Sequence:
    length: int
    output: bool
    fill: torch.Tensor

    def length_in(self, input_length: int | None, output_length: int | None) -> int:
        return (output_length if self.output else input_length) or self.length

    def __call__(self, size: int, *bucket: int | None) -> torch.Tensor:
        return self.fill.expand(size, self.length_in(*bucket), *self.fill.shape).clone()


def tokens(length: int, *, output: bool = False, token: int = 1) -> _Sequence:
    """Token ids, of shape (size, length). With `output`, they follow a bucket's output length."""
    return _Sequence(length, output, torch.tensor(token, device="cpu"))


def audio(length: int, *, output: bool = False, features: int | None = None) -> _Sequence:
    """Floats of shape (size, length), or (size, length, features)."""
    return _Sequence(length, output, torch.zeros([features] if features else [], device="cpu"))


def lengths(of: _Sequence) -> Part:
    """Each sample's length in another part."""
    return lambda size, *bucket: torch.full((size,), of.length_in(*bucket))


def mask(of: _Sequence) -> Part:
    """True for every position of another part."""
    return lambda size, *bucket: torch.ones(size, of.length_in(*bucket), dtype=torch.bool)


def constant(value: Any) -> Part:
    return lambda *_: value


class Batch:
    """A tuple of positional parts, or a dict of named ones."""

    def __init__(self, *positional: Part, **named: Part) -> None:
        if positional and named:
            raise TypeError("a Batch takes positional parts or named parts, not both")
        self._positional, self._named = positional, named

    def __call__(
        self, size: int, input_length: int | None = None, output_length: int | None = None
    ) -> Any:
        shape = size, input_length, output_length
        positional = tuple(part(*shape) for part in self._positional)
        named = {name: part(*shape) for name, part in self._named.items()}
        return positional or named

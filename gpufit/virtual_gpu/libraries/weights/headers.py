"""Safetensors files that end before the data of their unwritten tensors.

A mark in the metadata tells them from a file that is damaged. This module needs no torch.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

_MARK = "gpufit.unwritten"
_LENGTH_BYTES = 8
_LARGEST_HEADER_BYTES = 100_000_000  # the format's own limit
# Transformers, diffusers, PEFT, timm, Meta and LitGPT give these names to a model's weights.
_WEIGHTS_NAME = re.compile(
    r"((diffusion_|open_clip_)?pytorch_|adapter_|lit_)?model([-.].*)?|consolidated([-.].*)?"
)


@dataclass(frozen=True)
class Header:
    tensors: dict[str, dict[str, Any]]  # each has a dtype, a shape and data_offsets
    metadata: dict[str, str] | None
    data_start: int = 0
    is_cut: bool = False
    has_data: bool = False  # of some tensors at least

    @classmethod
    def read(cls, file: BinaryIO) -> Header:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        tensors = json.loads(file.read(length)) if length <= _LARGEST_HEADER_BYTES else None
        if not isinstance(tensors, dict):
            raise ValueError("this is not a safetensors file")
        metadata = tensors.pop("__metadata__", None) or {}
        is_cut = metadata.pop(_MARK, None) is not None
        return cls(tensors, metadata or None, _LENGTH_BYTES + length, is_cut, bool(file.read(1)))

    def opening_of_cut_file(self) -> bytes:
        metadata = {**(self.metadata or {}), _MARK: "1"}
        text = json.dumps({"__metadata__": metadata, **self.tensors}).encode()
        text += b" " * (-len(text) % _LENGTH_BYTES)
        return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def is_named_as_weights(path: Path) -> bool:
    return bool(_WEIGHTS_NAME.fullmatch(path.stem))

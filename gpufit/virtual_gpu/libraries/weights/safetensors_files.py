"""Open safetensors files without reading them, and save them without their large weights.

A file that may be a dataset is mapped, and keeps its values.
"""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from gpufit.virtual_gpu.libraries.weights import unwritten
from gpufit.virtual_gpu.libraries.weights.headers import Header, is_named_as_weights
from gpufit.virtual_gpu.libraries.weights.patching import note_unread_weights, wrap

_NAMES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "C64": "complex64",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "U64": "uint64",
    "U32": "uint32",
    "U16": "uint16",
    "U8": "uint8",
    "BOOL": "bool",
}
_DTYPES = {code: getattr(torch, name) for code, name in _NAMES.items() if hasattr(torch, name)}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def adapt_torch_functions(module: ModuleType) -> None:
    wrap(module, "save_file", _save_file)
    wrap(module, "load", _load_bytes)


def write(tensors: dict[str, torch.Tensor], path: Path, metadata: dict[str, str] | None) -> None:
    """Only the tensors that have values are written. They come first, and the widest of them."""
    kept = [name for name, one in tensors.items() if _has_values(one)]
    kept.sort(key=lambda name: -tensors[name].element_size())
    entries, end = {}, 0
    for name in dict.fromkeys([*kept, *tensors]):
        tensor = tensors[name]
        span = end, (end := end + tensor.nbytes)
        entries[name] = {"dtype": _CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    path.unlink(missing_ok=True)  # tensors that are mapped from it stay as they are
    with path.open("wb") as file:
        file.write(Header(entries, metadata).opening_of_cut_file())
        for name in kept:
            file.write(tensors[name].detach().cpu().reshape(-1).view(torch.uint8).numpy().data)


def _has_values(tensor: torch.Tensor) -> bool:
    return not tensor.is_meta and not unwritten.has_no_values(tensor)


def _save_file(
    original: Callable[..., Any], tensors: Any, filename: Any, metadata: Any = None, **kwargs: Any
) -> Any:
    if isinstance(tensors, dict) and any(map(unwritten.has_no_values, tensors.values())):
        return write(tensors, Path(filename), metadata)
    return original(tensors, filename, metadata, **kwargs)


def _load_bytes(original: Callable[..., Any], data: bytes) -> Any:
    try:
        header = Header.read(io.BytesIO(data))
    except ValueError:
        return original(data)
    if not header.is_cut:
        return original(data)
    content = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    return Reader(header, content, "cpu", holds_weights=True).get_tensors()


def open_file(path: Path, device: Any) -> Reader | None:
    """None where the library has to say what is wrong with the file, or knows a newer dtype."""
    try:
        with path.open("rb") as file:
            header = Header.read(file)
            content = unwritten.map_bytes(os.fstat(file.fileno()).st_size, file.fileno())
        entries = header.tensors.values()
        end = header.data_start + max((one["data_offsets"][1] for one in entries), default=0)
        is_sound = (header.is_cut or end == len(content)) and all(map(_fills_its_span, entries))
    except (OSError, ValueError, LookupError, TypeError):
        return None
    if not is_sound:
        return None
    holds_weights = is_named_as_weights(path)
    if holds_weights:
        note_unread_weights()
    return Reader(header, content, device, holds_weights=holds_weights)


def _fills_its_span(entry: dict[str, Any]) -> bool:
    start, end = entry["data_offsets"]
    return bool(math.prod(entry["shape"]) * _DTYPES[entry["dtype"]].itemsize == end - start)


class Reader:
    """What `safe_open` returns."""

    def __init__(
        self, header: Header, content: torch.Tensor, device: Any, *, holds_weights: bool
    ) -> None:
        self._header, self._device, self._holds_weights = header, device, holds_weights
        self._content = content.untyped_storage()

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        """The mapping lasts as long as the tensors that use it."""

    def metadata(self) -> dict[str, str] | None:
        return self._header.metadata

    def keys(self) -> list[str]:
        return sorted(self._header.tensors)

    def offset_keys(self) -> list[str]:
        return sorted(self.keys(), key=lambda name: self._header.tensors[name]["data_offsets"])

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self.offset_keys()}

    def get_tensor(self, name: str) -> torch.Tensor:
        return self._on_host(name).to(self._device)

    def get_slice(self, name: str) -> _Slice:
        return _Slice(self._entry(name), lambda index: self._on_host(name)[index].to(self._device))

    def _entry(self, name: str) -> dict[str, Any]:
        if name not in self._header.tensors:
            from safetensors import SafetensorError

            raise SafetensorError(f"File does not contain tensor {name}")
        return self._header.tensors[name]

    def _on_host(self, name: str) -> torch.Tensor:
        entry = self._entry(name)
        shape, dtype = entry["shape"], _DTYPES[entry["dtype"]]
        start, end = (self._header.data_start + offset for offset in entry["data_offsets"])
        is_absent = end > self._content.nbytes()
        if math.prod(shape) > unwritten.MOST_WRITTEN and (is_absent or self._holds_weights):
            return unwritten.new(shape, dtype)
        if is_absent or start == end:  # 1 is safe to divide by, and 0 to index with
            return torch.full(shape, int(dtype.is_floating_point), dtype=dtype, device="cpu")
        storage = self._content[start:end]
        return unwritten.view_of(
            storage.clone() if start % dtype.itemsize else storage, dtype, 0, shape
        )


class _Slice:
    def __init__(self, entry: dict[str, Any], read: Callable[[Any], torch.Tensor]) -> None:
        self._entry, self._read = entry, read

    def get_shape(self) -> list[int]:
        return list(self._entry["shape"])

    def get_dtype(self) -> str:
        return str(self._entry["dtype"])

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._read(index)

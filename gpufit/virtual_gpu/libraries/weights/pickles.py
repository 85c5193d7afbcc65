"""Make `torch.save` leave out tensors that have no values, and `torch.load` map large files."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from gpufit.core.units import MIB
from gpufit.measure.virtual.hub import FOLDER, MODELS_DIR
from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.libraries.weights import unknown, unwritten
from gpufit.virtual_gpu.libraries.weights.headers import is_named_as_weights
from gpufit.virtual_gpu.libraries.weights.patching import note_unread_weights, wrap
from gpufit.virtual_gpu.libraries.weights.repository import NOT_DOWNLOADED

Function = Callable[..., Any]

LARGEST_READ_BYTES = 16 * MIB

_SAMPLE = "_gpufit_sample"
_STORAGE = "_gpufit_storage"


def install(_: ModuleType) -> None:
    wrap(torch.Tensor, "_reduce_ex_internal", _reduce)
    wrap(torch.UntypedStorage, "from_file", _map_file)
    wrap(torch.serialization, "load", _load)
    torch.load = torch.serialization.load
    torch.serialization.add_safe_globals([rebuild])


def _reduce(original: Function, tensor: torch.Tensor, protocol: int) -> Any:
    """An empty tensor is saved for the storage, and shows where `map_location` sends it."""
    if not unwritten.has_no_values(tensor):
        return original(tensor, protocol)
    storage = tensor.untyped_storage()
    if not hasattr(storage, _SAMPLE):
        setattr(storage, _SAMPLE, torch.empty(0, dtype=torch.uint8, device=tensor.device))
    layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    sample = getattr(storage, _SAMPLE)
    return rebuild, (sample, storage.nbytes(), tensor.dtype, layout, tensor.requires_grad)


def rebuild(
    sample: torch.Tensor, size: int, dtype: torch.dtype, layout: Any, requires_grad: bool
) -> torch.Tensor:
    """Tensors that shared a storage come with the same sample, and share one again."""
    if not hasattr(sample, _STORAGE):
        setattr(sample, _STORAGE, unwritten.new([size], torch.uint8, sample.device))
    storage = getattr(sample, _STORAGE).untyped_storage()
    return unwritten.view_of(storage, dtype, *layout).requires_grad_(requires_grad)


def _load(original: Function, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    path = _path_of(f)
    if path is None:
        return original(f, map_location, *args, **kwargs)
    size = path.stat().st_size
    if size == len(NOT_DOWNLOADED) and path.read_bytes() == NOT_DOWNLOADED:
        return unknown.state_dict(path.name, map_location)
    if size <= LARGEST_READ_BYTES or _may_change(path) or not _can_be_mapped(path):
        return original(f, map_location, *args, **kwargs)
    loaded = original(str(path), map_location, *args, **kwargs | {"mmap": True})
    if is_named_as_weights(path):
        note_unread_weights()
        _mark(loaded)
    return loaded


def _path_of(file: Any) -> Path | None:
    if isinstance(file, io.BufferedReader) and file.seekable() and file.tell() == 0:
        file = getattr(file, "name", None)
    return Path(file) if isinstance(file, str | os.PathLike) and Path(file).is_file() else None


def _may_change(path: Path) -> bool:
    """The program wrote it, and to write it again would change the tensors that are mapped.

    The sandbox keeps it from changing any older file.
    """
    first_start = (channel.folder / FOLDER / MODELS_DIR).stat().st_mtime
    return max(path.stat().st_mtime, path.stat().st_ctime) >= first_start


def _can_be_mapped(path: Path) -> bool:
    """Neither the old format can, nor an archive that was packed again with compression."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except zipfile.BadZipFile:
        return False
    stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
    return stored and bool(members) and members[0].header_offset == 0


def _mark(value: Any) -> None:
    if isinstance(value, Mapping):
        for item in value.values():
            _mark(item)
    elif unwritten.is_large(value) and value.is_floating_point():
        unwritten.marked(value)


def _map_file(original: Function, filename: Any, shared: bool = False, nbytes: int = 0) -> Any:
    if shared or not nbytes:
        return original(filename, shared, nbytes)
    with Path(filename).open("rb") as file:
        return unwritten.map_bytes(nbytes, file.fileno()).untyped_storage()

"""Send libraries that open their files in compiled code to other paths."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import Any

from .imports import after_import
from .wrapping import wrap, wrap_method


class Redirection(ABC):
    """Each `_to` method returns the path to use. What is no path, it returns as it is."""

    @abstractmethod
    def _to_read(self, path: Any) -> Any: ...

    @abstractmethod
    def _to_write(self, path: Any) -> Any: ...

    @abstractmethod
    def _to_open(self, path: Any, truncates: bool) -> Any: ...

    @abstractmethod
    def _connect(self, call: Any, database: Any, *args: Any, **kwargs: Any) -> Any: ...

    def _guard_libraries(self) -> None:
        after_import("torch.serialization", lambda module: wrap(module, "save", self._save))
        after_import("safetensors", lambda module: wrap(module, "serialize_file", self._save))
        after_import("torch", self._guard_archives)
        after_import("sqlite3.dbapi2", lambda module: wrap(module, "connect", self._connect))
        after_import("h5py._hl.files", lambda module: wrap(module, "make_fid", self._open_hdf5))

    def _guard_archives(self, torch: Any) -> None:
        """TorchScript, torch.export and torch.package open their files in C++."""
        if not hasattr(getattr(torch, "_C", None), "ScriptModule"):  # the self-test will say so
            return
        for owner, name, guard in (
            (torch._C.ScriptModule, "save", self._save),
            (torch._C.ScriptModule, "_save_for_mobile", self._save),
            (torch._C.ScriptFunction, "save", self._save),
            (torch._C.PyTorchFileWriter, "__init__", self._save),
            (torch._C.PyTorchFileReader, "__init__", self._load),
        ):
            wrap_method(owner, name, guard)
        wrap(torch._C, "import_ir_module", self._load)

    def _save(self, call: Any, content: Any, *args: Any, **kwargs: Any) -> Any:
        for name in {"f", "filename"}.intersection(kwargs):
            kwargs[name] = self._to_write(kwargs[name])
        return call(content, *map(self._to_write, args[:1]), *args[1:], **kwargs)

    def _load(self, call: Any, first: Any, *args: Any, **kwargs: Any) -> Any:
        return call(first, *map(self._to_read, args[:1]), *args[1:], **kwargs)

    def _open_hdf5(self, call: Any, name: bytes, mode: str, *args: Any, **kwargs: Any) -> Any:
        path = self._to_read(name) if mode == "r" else self._to_open(name, truncates=mode == "w")
        return call(os.fsencode(path), mode, *args, **kwargs)

"""Make Python's file functions work on stand-ins, so that the program believes its writes.

Unlike a trial's `FileGuard`, this lets no new file last, and a removed file is gone from view.
"""

from __future__ import annotations

import builtins
import errno
import io
import os
import shutil
import stat
from functools import partial
from typing import Any

from .imports import after_import
from .listing import Listing
from .redirection import Redirection
from .stand_ins import Place, StandIns
from .wrapping import wrap, wrap_everywhere, wrap_method

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# An overlay does not move a file to another overlay, nor a folder that was there before it.
_UNMOVABLE = (errno.EXDEV, errno.EOVERFLOW)


class PythonOverlay(Redirection):
    def __init__(self, stand_ins: StandIns) -> None:
        self._stand_ins = stand_ins

    def install(self) -> None:
        for names, guard in (
            ("stat access chdir statvfs listxattr getxattr", self._read),
            ("lstat readlink", self._read_link),
            ("listdir", self._list),
            ("scandir", self._scan),
            ("open", self._open_descriptor),
            ("truncate chmod chown utime setxattr removexattr chflags", self._change),
            ("mkdir mkfifo mknod", self._create),
            ("symlink", self._make_symlink),
            ("link", self._make_link),
            ("remove unlink", self._remove),
            ("rmdir", self._remove_folder),
            ("rename replace", self._rename),
        ):
            for name in names.split():
                wrap_everywhere(os, name, guard)
        wrap_everywhere(builtins, "open", self._open)
        wrap_everywhere(io, "open", self._open)
        if os.name == "nt":  # there, these do not call os.stat
            for name in ("exists", "isfile", "isdir"):
                wrap(os.path, name, self._read)
        self._guard_libraries()
        if not self._stand_ins.over_overlays:
            after_import("pyarrow", lambda module: wrap(module, "memory_map", self._read))
            after_import(
                "safetensors", lambda module: wrap(module, "safe_open", self._open_tensors)
            )
            after_import("tokenizers", self._guard_tokenizers)

    def _guard_tokenizers(self, tokenizers: Any) -> None:
        wrap_method(getattr(tokenizers, "Tokenizer", None), "save", self._save)

    def _open_tensors(self, call: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        return call(self._to_read(filename), *args, **kwargs)

    def _connect(self, call: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
        name, query = os.fsdecode(database), ""
        if is_uri := bool(kwargs.get("uri")) and name.startswith("file:"):
            from urllib.parse import quote, unquote, urlsplit  # it would slow every start

            name, query = unquote(urlsplit(name).path), urlsplit(name).query
        if name in ("", ":memory:") or "mode=memory" in query:
            return call(database, *args, **kwargs)
        if os.path.exists(log := f"{name}-wal"):  # the latest commits may still be in it
            self._to_open(log, truncates=False)
        path = self._to_open(name, truncates=False)
        return call(f"file:{quote(path)}?{query}" if is_uri else path, *args, **kwargs)

    def _open(self, call: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        """An opener leaves the file its name. One of the program's own calls os.open too."""
        if len(args) < 6 and not kwargs.get("opener"):
            kwargs["opener"] = partial(os.open, mode=0o666)
        return call(file, mode, *args, **kwargs)

    def _open_descriptor(self, call: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        dir_fd = kwargs.get("dir_fd")
        if flags & os.O_EXCL and flags & os.O_CREAT:
            path = self._to_create(path, dir_fd)
        elif flags & _WRITES:
            path = self._to_open(path, bool(flags & os.O_TRUNC), dir_fd)
        else:
            path = self._to_read(path, dir_fd=dir_fd)
        return call(path, flags, *args, **kwargs)

    def _read(self, call: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        follow = kwargs.get("follow_symlinks", True)
        return call(self._to_read(path, follow, kwargs.get("dir_fd")), *args, **kwargs)

    def _read_link(self, call: Any, path: Any, **kwargs: Any) -> Any:
        return call(self._to_read(path, False, kwargs.get("dir_fd")), **kwargs)

    def _list(self, call: Any, path: Any = None) -> Any:
        names = self._merged_names(path)
        return call(path) if names is None else names

    def _scan(self, call: Any, path: Any = None) -> Any:
        names = self._merged_names(path)
        return call(path) if names is None else Listing("." if path is None else path, names)

    def _merged_names(self, path: Any) -> list[Any] | None:
        """Return None for a folder that the system can list as it is."""
        if not self._stand_ins.exist():
            return None
        if isinstance(path, int):
            place = self._stand_ins.locate(".", dir_fd=path)
        else:
            place = self._stand_ins.locate("." if path is None else path)
        if not place or not (place.has_stand_in or place.is_diverted):
            return None
        names = self._stand_ins.names(place)
        return [*map(os.fsencode, names)] if isinstance(path, bytes) else names

    def _change(self, call: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        follow, dir_fd = kwargs.get("follow_symlinks", True), kwargs.get("dir_fd")
        if not (place := self._stand_ins.locate(path, follow, dir_fd)):
            call(path, *args, **kwargs)
        elif place.kind == stat.S_IFREG:
            call(self._stand_ins.to_write(place, truncates=False), *args, **kwargs)
        elif place.is_replaced or not place.kind or self._stand_ins.is_guarded(place):
            call(place.actual, *args, **kwargs)

    def _create(self, call: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        call(self._to_create(path, kwargs.get("dir_fd")), *args, **kwargs)

    def _make_symlink(self, call: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        call(src, self._to_create(dst, kwargs.get("dir_fd")), *args, **kwargs)

    def _make_link(self, call: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        """A hard link to the real file would let a write through."""
        source = self._to_open(src, False, kwargs.get("src_dir_fd"))
        call(source, self._to_create(dst, kwargs.get("dst_dir_fd")), **kwargs)

    def _remove(self, call: Any, path: Any, *, dir_fd: int | None = None) -> None:
        place = self._stand_ins.locate(path, False, dir_fd)
        if not place or not place.kind or self._stand_ins.is_guarded(place):
            call(self._to_read(path, False, dir_fd), dir_fd=dir_fd)
        elif place.kind == stat.S_IFDIR:
            raise _error(errno.EISDIR, path)
        else:
            self._stand_ins.remove(place)

    def _remove_folder(self, call: Any, path: Any, *, dir_fd: int | None = None) -> None:
        place = self._stand_ins.locate(path, False, dir_fd)
        if not place or place.kind != stat.S_IFDIR or self._is_systems(place):
            call(self._to_read(path, False, dir_fd), dir_fd=dir_fd)
        elif self._stand_ins.names(place):
            raise _error(errno.ENOTEMPTY, path)
        else:
            self._stand_ins.remove(place)

    def _rename(self, call: Any, src: Any, dst: Any, **descriptors: Any) -> None:
        source = self._stand_ins.locate(src, False, descriptors.get("src_dir_fd"))
        target = self._stand_ins.locate(dst, False, descriptors.get("dst_dir_fd"))
        if not source or not target:
            raise _error(errno.EXDEV if src and dst else errno.ENOENT, src)
        if not source.kind:
            raise _error(errno.ENOENT, src)
        if source.path == target.path:
            return
        if (target.path + os.sep).startswith(source.path + os.sep):
            raise _error(errno.EINVAL, src)
        if source.kind == stat.S_IFDIR and target.kind:
            os.rmdir(target.path)
            self._rename(call, source.path, target.path)
        elif target.kind == stat.S_IFDIR:
            raise _error(errno.EISDIR, dst)
        elif not self._move(source, target, call):
            _move_by_copy(source.path, target.path)

    def _move(self, source: Place, target: Place, rename: Any) -> bool:
        """Return whether the system could do it."""
        if not (source.is_replaced or self._is_systems(source)):
            return False
        try:
            rename(source.actual, self._stand_ins.to_create(target))
        except OSError as error:
            if error.errno not in _UNMOVABLE:
                raise
            return False
        if source.is_replaced:
            self._stand_ins.remove(source._replace(has_stand_in=False))
        return True

    def _is_systems(self, place: Place) -> bool:
        return not place.has_stand_in and self._stand_ins.is_guarded(place)

    def _to_read(self, path: Any, follow: bool = True, dir_fd: int | None = None) -> Any:
        place = self._stand_ins.locate(path, follow, dir_fd) if self._stand_ins.exist() else None
        return place.actual if place and place.is_diverted else path

    def _to_write(self, path: Any) -> Any:
        return self._to_open(path, truncates=True)

    def _to_open(self, path: Any, truncates: bool, dir_fd: int | None = None) -> Any:
        place = self._stand_ins.locate(path, dir_fd=dir_fd)
        return _named(path, place, self._stand_ins.to_write(place, truncates)) if place else path

    def _to_create(self, path: Any, dir_fd: int | None) -> Any:
        if not (place := self._stand_ins.locate(path, False, dir_fd)):
            return path
        if place.kind:
            raise _error(errno.EEXIST, path)
        return _named(path, place, self._stand_ins.to_create(place))


def _named(name: Any, place: Place, actual: str) -> Any:
    """Keep the program's name for a file where that works, since errors show it."""
    return name if actual == place.path and not place.is_diverted else actual


def _move_by_copy(source: str, target: str) -> None:
    if os.path.lexists(target):
        os.unlink(target)
    if os.path.isdir(source) and not os.path.islink(source):
        shutil.copytree(source, target, symlinks=True)
        shutil.rmtree(source)
    else:
        shutil.copy2(source, target, follow_symlinks=False)
        os.unlink(source)


def _error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), os.fspath(path))

"""Keep a trial from changing the files that were there before the search.

A write to such a file goes to a stand-in in the trial's folder, and a removal is left undone.
This works through Python's own functions, so it does not bind other programs, nor C code other
than that of torch, safetensors, sqlite3 and h5py.
"""

from __future__ import annotations

import builtins
import io
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from .redirection import Redirection
from .wrapping import wrap_everywhere

_open = open
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
# Not the user's data: the kernel's files, and locks, which work only if they are shared.
_SYSTEM, _LOCKS = ("/proc/", "/sys/"), (".lock",)
# A larger file that is opened for update is a dataset, as np.memmap opens one, and is not copied.
LARGEST_COPY_BYTES = 1 << 30


class FileGuard(Redirection):
    def __init__(self, folder: Path, search_began: float) -> None:
        self._folder = os.path.realpath(folder)
        self._stand_ins = Path(self._folder, "stand-ins")
        self._search_began = search_began
        self._kept: set[Path] = set()  # what the program believes it has removed

    def install(self) -> None:
        for owner, name, guard in (
            (builtins, "open", self._open),
            (io, "open", self._open),
            (os, "open", self._open_descriptor),
            (os, "truncate", self._change),
            (os, "chmod", self._change),
            (os, "chown", self._change),
            (os, "utime", self._change),
            (os, "remove", self._remove),
            (os, "unlink", self._remove),
            (os, "rename", self._rename),
            (os, "replace", self._rename),
            (os, "mkdir", self._make_folder),
            (os, "symlink", self._make_link),
            (shutil, "rmtree", self._remove_folder),
        ):
            wrap_everywhere(owner, name, guard)
        self._guard_libraries()

    def _open(self, call: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener") or "x" in mode:  # an opener calls os.open, and "x" harms nothing
            return call(file, mode, *args, **kwargs)
        writes = bool(set(mode) & set("wa+"))
        path = self._to_open(file, truncates="w" in mode) if writes else self._to_read(file)
        return call(path, mode, *args, **kwargs)

    def _open_descriptor(self, call: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        if not flags & os.O_EXCL and kwargs.get("dir_fd") is None:
            truncates = bool(flags & os.O_TRUNC)
            path = self._to_open(path, truncates) if flags & _WRITES else self._to_read(path)
        return call(path, flags, *args, **kwargs)

    def _change(self, call: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        call(self._to_write(path, copy=True), *args, **kwargs)

    def _connect(self, call: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
        is_first = self._is_users(database) and not self._stand_in(database).exists()
        path = self._to_open(database, truncates=False)
        if is_first and path != database:  # the latest commits may still be in the log beside it
            self._to_write(f"{_real(database)}-wal", copy=True)
        return call(path, *args, **kwargs)

    def _remove(self, call: Any, path: Any, *, dir_fd: int | None = None) -> None:
        if dir_fd is None and self._is_users(path, follow_links=False):
            self._keep(path)
        else:
            call(path, dir_fd=dir_fd)

    def _rename(self, call: Any, src: Any, dst: Any, **descriptors: Any) -> None:
        if any(descriptors.values()):
            call(src, dst, **descriptors)
        elif self._holds_users_files(src):
            self._keep(src)
        elif self._is_users(src, follow_links=False):
            self._keep(src)
            shutil.copyfile(src, dst)
        elif Path(os.fsdecode(src)).is_symlink() and self._is_users(dst, follow_links=False):
            self._keep(dst)
            os.unlink(src)  # noqa: PTH108
        elif self._is_users(dst):
            shutil.move(src, self._to_write(dst))
        elif self._is_kept(dst) and self._holds_users_files(dst):
            shutil.rmtree(src)  # it was to take the place of a folder that is still there
        else:
            call(src, self._to_write(dst))

    def _remove_folder(self, call: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if self._holds_users_files(path):
            self._keep(path)
        else:
            call(path, *args, **kwargs)

    def _make_folder(self, call: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        try:
            call(path, *args, **kwargs)
        except FileExistsError:
            if not self._is_kept(path):
                raise

    def _make_link(self, call: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        if not (self._is_kept(dst) and os.path.lexists(dst)):
            call(src, dst, *args, **kwargs)

    def _keep(self, path: Any) -> None:
        self._kept.add(Path(_real(path)))
        self._log("spared", path)

    def _is_kept(self, path: Any) -> bool:
        real = Path(_real(path))
        return not self._kept.isdisjoint([real, *real.parents])

    def _holds_users_files(self, folder: Any) -> bool:
        files = (Path(top, name) for top, _, names in os.walk(_real(folder)) for name in names)
        return any(map(self._is_users, files))

    def _is_users(self, path: Any, follow_links: bool = True) -> bool:
        try:
            status = Path(_real(path) if follow_links else os.fsdecode(path)).lstat()
        except (OSError, TypeError, ValueError):  # no such file, or a descriptor or a buffer
            return False
        is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        is_old = status.st_ctime < self._search_began  # an unpacked file has an old st_mtime
        return is_file and is_old and self._is_data(_real(path))

    def _is_data(self, real: str) -> bool:
        return not real.startswith((*_SYSTEM, self._folder)) and not real.endswith(_LOCKS)

    def _to_read(self, path: Any) -> Any:
        if self._stand_ins.exists() and self._is_users(path) and self._stand_in(path).exists():
            return str(self._stand_in(path))
        return path

    def _to_open(self, path: Any, truncates: bool) -> Any:
        is_large = self._is_users(path) and Path(_real(path)).stat().st_size > LARGEST_COPY_BYTES
        if is_large and not truncates:
            return self._to_read(path)
        return self._to_write(path, copy=not truncates)

    def _to_write(self, path: Any, copy: bool = False) -> Any:
        """Return the path to write to. With `copy`, a stand-in begins with the file's content."""
        if not self._is_users(path):
            with suppress(TypeError, ValueError):
                if self._is_data(_real(path)) and not os.path.lexists(path):
                    self._log("created", path)
            return path
        stand_in = self._stand_in(path)
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        if copy and not stand_in.exists():
            # Another worker must not meet half a copy.
            Path(shutil.copyfile(path, f"{stand_in}.{os.getpid()}")).replace(stand_in)
        stand_in.touch()
        self._log("spared", path)
        return str(stand_in)

    def _stand_in(self, path: Any) -> Path:
        real = Path(_real(path))
        return self._stand_ins.joinpath(real.drive.strip(":\\"), *real.parts[1:])

    def _log(self, kind: str, path: Any) -> None:
        with suppress(OSError), _open(Path(self._folder, f"{kind}.log"), "ab") as log:
            log.write(os.fsencode(_real(path)) + b"\0")


def _real(path: Any) -> str:
    return os.path.realpath(os.fsdecode(path))

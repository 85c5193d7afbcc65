"""The program's own versions of files, which lie over the real ones in the scratch folder.

As in an overlay file system, a folder shows the entries of both sides, and a whiteout beside a
stand-in hides what is really there. All of it is on disk, so every process sees the same.
"""

from __future__ import annotations

import errno
import importlib
import io
import os
import shutil
import stat
import sys
from contextlib import suppress
from typing import Any, NamedTuple

WHITEOUT = ".gpufit-removed."
MOST_LINKS = 40  # as in Linux

_os: Any = importlib.import_module(os.name)  # the functions of `os`, which nothing has replaced
_SYSTEM = ("/proc/", "/sys/", "/dev/")
# An overlay's answers where it is read-only, and where it cannot copy up another owner's file.
_REFUSALS = (errno.EROFS, errno.EOVERFLOW)


class Place(NamedTuple):
    path: str  # as the program knows it, without links
    stand_in: str
    parent: Place | None = None
    has_stand_in: bool = True
    is_hidden: bool = False  # whatever is really there has been removed
    is_replaced: bool = False  # the stand-in is all that the program sees
    is_diverted: bool = False  # the system would not find this place by the program's name for it

    @property
    def actual(self) -> str:
        return self.stand_in if self.is_replaced else self.path

    @property
    def kind(self) -> int:
        return _kind(self.actual)


class StandIns:
    """With `over_overlays`, only what the kernel's overlays refuse gets a stand-in."""

    def __init__(self, scratch: str, shared: str, over_overlays: bool) -> None:
        self.over_overlays = over_overlays
        self._scratch = scratch
        self._top = os.path.join(scratch, "stand-ins")
        self._own = (scratch + os.sep, shared + os.sep)

    def exist(self) -> bool:
        return bool(_os.access(self._top, os.F_OK))

    def locate(self, name: Any, follow: bool = True, dir_fd: int | None = None) -> Place | None:
        """Return None for what is no path, and for the kernel's own files."""
        if not isinstance(name, (str, bytes, os.PathLike)) or not (path := os.fsdecode(name)):
            return None
        if not os.path.isabs(path):
            path = os.path.join(os.getcwd() if dir_fd is None else _path_of(dir_fd), path)
        is_diverted = path.startswith(self._top + os.sep)  # a working folder may be a stand-in
        place, steps = self._begin(_original(path[len(self._top) :]) if is_diverted else path)
        links = 0
        while steps:
            child = self._child(place, steps.pop())
            if child.path.startswith(_SYSTEM) and not child.path.startswith("/dev/shm"):
                return None
            is_diverted |= child.is_replaced
            if (steps or follow) and child.kind == stat.S_IFLNK and links < MOST_LINKS:
                links += 1
                place, more = self._begin(os.path.join(place.path, _os.readlink(child.actual)))
                steps += more
            else:
                place = child
        return place._replace(is_diverted=is_diverted)

    def names(self, folder: Place) -> list[str]:
        own = _os.listdir(folder.stand_in) if folder.has_stand_in else []
        real = [] if folder.is_replaced else _os.listdir(folder.path)
        removed = {name[len(WHITEOUT) :] for name in own if name.startswith(WHITEOUT)}
        kept = [name for name in real if name not in removed]
        return list(dict.fromkeys(kept + [name for name in own if not name.startswith(WHITEOUT)]))

    def is_guarded(self, place: Place) -> bool:
        """Return whether an entry can really be made or removed here, and will not last."""
        if (place.path + os.sep).startswith(self._own) or not place.parent:
            return True
        if not self.over_overlays or place.is_replaced:
            return False
        if place.kind == stat.S_IFREG and os.statvfs(place.path).f_flag & os.ST_RDONLY:
            return False
        if place.kind == stat.S_IFDIR and _is_mount(place.path, place.parent.path):
            return False
        return _is_accepted(_os.utime, place.parent.path)

    def to_create(self, place: Place) -> str:
        if self.is_guarded(place):
            return place.path
        assert place.parent
        if place.parent.kind != stat.S_IFDIR:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), place.path)
        self._make_folders(os.path.dirname(place.stand_in))
        return place.stand_in

    def to_write(self, place: Place, truncates: bool) -> str:
        if not place.kind:
            return self.to_create(place)
        if place.kind != stat.S_IFREG or place.is_replaced or place.path.startswith(self._own):
            return place.actual
        flags = os.O_WRONLY | (os.O_TRUNC if truncates else 0)
        if self.over_overlays and _is_accepted(lambda: os.close(_os.open(place.path, flags))):
            return place.path
        self._make_folders(os.path.dirname(place.stand_in))
        draft = os.path.join(self._scratch, f"draft-{os.urandom(8).hex()}")
        with io.FileIO(draft, "w") as copy:  # another worker must not meet half a copy
            if not truncates:
                with io.FileIO(place.path) as original:
                    shutil.copyfileobj(original, copy)
        _os.chmod(draft, _os.stat(place.path).st_mode | stat.S_IWUSR)
        _os.replace(draft, place.stand_in)
        return place.stand_in

    def remove(self, place: Place) -> None:
        """Remove a file, or a folder in which the program sees nothing."""
        if not place.is_hidden and _kind(place.path):
            self._make_folders(os.path.dirname(place.stand_in))
            io.FileIO(_whiteout(place.stand_in), "w").close()
        if _kind(place.stand_in) == stat.S_IFDIR:
            for whiteout in _os.listdir(place.stand_in):
                _os.unlink(os.path.join(place.stand_in, whiteout))
            _os.rmdir(place.stand_in)
        elif place.has_stand_in:
            _os.unlink(place.stand_in)

    def _begin(self, path: str) -> tuple[Place, list[str]]:
        """Return the root of an absolute path, and the steps from there, the first one last."""
        drive, rest = os.path.splitdrive(path)
        root = Place(drive + os.sep, os.path.join(self._scratch, stand_in_name(drive)))
        steps = rest.replace(os.altsep or os.sep, os.sep).split(os.sep)
        return root, [step for step in reversed(steps) if step not in ("", ".")]

    def _child(self, parent: Place, name: str) -> Place:
        if name == "..":
            return parent.parent or parent
        path, stand_in = os.path.join(parent.path, name), os.path.join(parent.stand_in, name)
        own = _kind(stand_in) if parent.has_stand_in else 0
        is_hidden = parent.is_replaced or (parent.has_stand_in and bool(_kind(_whiteout(stand_in))))
        is_merged = own == stat.S_IFDIR and _kind(path) == stat.S_IFDIR
        is_replaced = is_hidden or (bool(own) and not is_merged)
        return Place(path, stand_in, parent, bool(own), is_hidden, is_replaced)

    def _make_folders(self, folder: str) -> None:
        if not _kind(folder):
            self._make_folders(os.path.dirname(folder))
            with suppress(FileExistsError):
                _os.mkdir(folder)


def stand_in_name(path: str) -> str:
    """Return the stand-in of an absolute path, relative to the scratch folder."""
    drive, rest = os.path.splitdrive(path)
    return os.sep.join(filter(None, ["stand-ins", drive.strip(":\\"), rest.lstrip(os.sep)]))


def _original(mirrored: str) -> str:
    """The reverse of `stand_in_name`, for what follows "stand-ins"."""
    if os.name != "nt":
        return mirrored
    return f"{mirrored[1]}:{mirrored[2:]}" if mirrored[2:3] in ("", os.sep) else os.sep + mirrored


def _whiteout(stand_in: str) -> str:
    folder, name = os.path.split(stand_in)
    return os.path.join(folder, WHITEOUT + name)


def _kind(path: str) -> int:
    try:
        return stat.S_IFMT(_os.lstat(path).st_mode)
    except OSError:
        return 0


def _is_mount(folder: str, parent: str) -> bool:
    return bool(_os.stat(folder).st_dev != _os.stat(parent).st_dev)


def _is_accepted(call: Any, *args: Any) -> bool:
    """Any other error is one that the program would meet without the sandbox too."""
    try:
        call(*args)
    except OSError as error:
        return error.errno not in _REFUSALS
    return True


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, 50, bytes(1024)).rstrip(b"\0"))  # F_GETPATH
    return str(_os.readlink(f"/proc/self/fd/{descriptor}"))

"""Plan how overlays cover the whole file system, for the tier with namespaces.

One upper folder mirrors the file system, and becomes the program's root. A user namespace cannot
overlay a folder that holds a mount, so such a folder is rebuilt there, entry by entry.
"""

from __future__ import annotations

import os
import shutil
import stat
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from gpufit.core.units import MIB

ROOT = Path("/")
SHARED_MEMORY = Path("/dev/shm")
# A rebuilt folder gets copies of its files, up to this size in all. The others are read-only.
MOST_COPIED_BYTES = 16 * MIB
# How far the search goes for the user's folders among those of others.
MOST_SEARCHED_ENTRIES = 2000
MOST_ENTRIES_OF_A_FOLDER = 200

_KERNELS = {Path("/proc"), Path("/sys"), Path("/dev")}
_SYSTEMS = {ROOT / name for name in "boot etc nix run snap usr var".split()}


class Layout:
    """Makes the upper folder. `places` are paths that the program is likely to write to.

    Unless it is `whole`, the root has only what leads to them, which is enough for a check.
    """

    def __init__(self, upper: Path, places: Sequence[Path], whole: bool) -> None:
        self._upper, self._is_whole = upper, whole
        self._kinds = {Path(m.mountpoint): m.fstype for m in psutil.disk_partitions(all=True)}
        self._holders = {ROOT, *(parent for mount in self._kinds for parent in mount.parents)}
        known = (*places, *self._kinds) if whole else places
        self._known = {step for path in known for step in (path, *path.parents)} - {ROOT}
        self._room = MOST_COPIED_BYTES
        self.overlays: list[Path] = []
        self.read_only: list[Path] = []
        for folder in _KERNELS:
            self._mirror(folder).mkdir(parents=True)
        self._add(ROOT)
        self._add(SHARED_MEMORY)
        for place in places:
            self._copy_up(place if os.path.isdir(place) else place.parent)  # noqa: PTH112
        if whole and os.geteuid() != 0:
            for folder in self._behind_others():
                self._copy_up(folder)
            self._copy_up_files(Path.cwd())

    def put(self, path: Path, content: bytes) -> None:
        self._copy_up(path.parent)
        self._mirror(path).parent.mkdir(parents=True, exist_ok=True)
        self._mirror(path).unlink(missing_ok=True)
        self._mirror(path).write_bytes(content)
        with suppress(OSError):
            self._mirror(path).chmod(path.stat().st_mode | stat.S_IWUSR)
        self.read_only = [other for other in self.read_only if other != path]

    def _add(self, path: Path) -> None:
        """Sockets, pipes and devices are left out: they lead to the machine's services."""
        with suppress(OSError):
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                self._mirror(path).symlink_to(path.readlink())
            elif stat.S_ISREG(status.st_mode):
                self._add_file(path, status.st_size)
            elif stat.S_ISDIR(status.st_mode):
                self._make_folder(path)
                if path in self._holders:
                    for child in self._children(path) - _KERNELS:
                        self._add(child)
                elif self._kinds.get(path) != "autofs":
                    self.overlays.append(path)

    def _add_file(self, path: Path, size: int) -> None:
        if size <= self._room and os.access(path, os.R_OK):
            self._room -= size
            shutil.copy2(path, self._mirror(path))
        else:
            self._mirror(path).touch()
            self.read_only.append(path)

    def _children(self, folder: Path) -> set[Path]:
        """A folder that cannot be listed can still be passed through."""
        children = {path for path in self._known if path.parent == folder}
        # To look at the entries of an automounter's folder would mount them all.
        if self._is_whole and self._kinds.get(folder) != "autofs":
            with suppress(OSError):
                children.update(folder.iterdir())
        return children

    def _behind_others(self) -> Iterable[Path]:
        """Yield the writable folders that the kernel could not copy up, nearest first."""
        tops = [path for path in self.overlays if _SYSTEMS.isdisjoint([path, *path.parents])]
        queue, left = deque([Path.cwd(), *tops]), MOST_SEARCHED_ENTRIES
        while queue and left:
            with suppress(OSError), os.scandir(queue.popleft()) as entries:
                for entry in islice(entries, min(left, MOST_ENTRIES_OF_A_FOLDER)):
                    left -= 1
                    if entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                        if os.access(entry, os.W_OK):
                            yield Path(entry)
                        if _is_anothers(entry.stat()):
                            queue.append(Path(entry))

    def _copy_up(self, folder: Path) -> None:
        """The kernel refuses to, where a folder's owner or group is not in the user namespace."""
        if not set(folder.parents).isdisjoint(self.overlays):
            with suppress(OSError):
                for path in (*reversed(folder.parents), folder):
                    if not self._mirror(path).exists():
                        self._make_folder(path)

    def _copy_up_files(self, folder: Path) -> None:
        """In a group's project, a shell must be able to overwrite the last run's log."""
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, MOST_ENTRIES_OF_A_FOLDER):
                status, path = entry.stat(follow_symlinks=False), Path(entry)
                is_needed = _is_anothers(status) and os.access(path, os.R_OK | os.W_OK)
                is_small = stat.S_ISREG(status.st_mode) and status.st_size <= self._room
                if is_needed and is_small and not self._mirror(path).exists():
                    self._add_file(path, status.st_size)

    def _make_folder(self, path: Path) -> None:
        mode = path.stat().st_mode
        self._mirror(path).mkdir(exist_ok=True)
        self._mirror(path).chmod(mode | stat.S_IRWXU)

    def _mirror(self, path: Path) -> Path:
        return self._upper / path.relative_to(ROOT)


def likely_places(command: Sequence[str], environment: Mapping[str, str]) -> list[Path]:
    """Return the usual folders, and the paths that the command or its environment names."""
    words = [word.rpartition("=")[2] for word in command]
    values = [value for value in environment.values() if value.startswith("/")]
    names = [".", "~", "~/.cache", "/tmp", "/var/tmp", *words, *values]
    places = {os.path.realpath(os.path.expanduser(name)) for name in names}  # noqa: PTH111
    return [Path(place) for place in sorted(places)]


def _is_anothers(status: os.stat_result) -> bool:
    return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())

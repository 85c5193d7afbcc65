"""The files that a running program has written, and taking them back."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpufit.core.units import MIB
from gpufit.measure.processes import remove_folder

# To put back more than this takes longer than to start the program again.
MOST_RESTORED_BYTES = 64 * MIB


class _State(NamedTuple):
    mode: int
    size: int = 0
    changed: int = 0


class Changes:
    """`written` holds what the program wrote. With an overlay, that lies over `original`, and is
    changed only through `view`, which is the two together."""

    def __init__(
        self, written: Path, view: Path | None = None, original: Path | None = None
    ) -> None:
        self._written, self._view, self._original = written, view or written, original
        self._marked: dict[Path, _State] | None = None
        self._contents: dict[Path, bytes] = {}
        self._last_put = 0.0

    def put(self, name: Path, content: bytes) -> None:
        """Write a file, which `undo` then leaves alone."""
        self._write(name, content)
        # Python takes a source file of the same size and the same second for unchanged.
        self._last_put = max(time.time(), self._last_put + 1)
        os.utime(self._view / name, (self._last_put, self._last_put))
        if self._marked is not None:
            self._marked[name] = _state((self._written / name).lstat())
            self._marked.update(dict.fromkeys(name.parents[:-1], _State(stat.S_IFDIR)))
            self._contents[name] = content

    def mark(self) -> None:
        self._marked, self._contents = None, {}
        try:
            states, room = dict(self._states(Path())), MOST_RESTORED_BYTES
            for name, state in sorted(states.items(), key=lambda item: item[1].size):
                if stat.S_ISREG(state.mode) and (room := room - state.size) >= 0:
                    self._contents[name] = (self._written / name).read_bytes()
        except OSError:  # the program has ended, or is still writing
            return
        self._marked = states

    def undo(self) -> bool:
        if self._marked is None:
            return False
        try:
            states = dict(self._states(Path()))
            changed = sorted({name for name, _ in states.items() ^ self._marked.items()})
            is_undone = all(self._restore(name, self._marked.get(name)) for name in changed)
        except OSError:
            return False
        self.mark()
        return is_undone

    def _restore(self, name: Path, marked: _State | None) -> bool:
        seen = self._view / name
        if name in self._contents:
            self._write(name, self._contents[name])
        elif marked:
            if not stat.S_ISDIR(marked.mode):
                return False
            seen.mkdir()
        elif self._original and os.path.lexists(self._original / name):
            return self._restore_original(name, self._original / name)
        elif seen.is_symlink() or not seen.is_dir():
            self._inside(name).unlink(missing_ok=True)
        else:
            remove_folder(self._inside(name))
        return True

    def _restore_original(self, name: Path, original: Path) -> bool:
        status = original.lstat()
        if stat.S_ISDIR(status.st_mode):  # one that was removed and made again hides the old files
            if not stat.S_ISDIR((self._written / name).lstat().st_mode):
                return False
            known = {*os.listdir(self._view / name), *os.listdir(self._written / name)}  # noqa: PTH208
            return all(path.name in known for path in original.iterdir())
        if not stat.S_ISREG(status.st_mode) or status.st_size > MOST_RESTORED_BYTES:
            return False
        self._write(name, original.read_bytes())
        (self._view / name).chmod(status.st_mode)
        os.utime(self._view / name, ns=(status.st_atime_ns, status.st_mtime_ns))
        return True

    def _write(self, name: Path, content: bytes) -> None:
        path = self._inside(name)
        if path.is_symlink():
            path.unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def _inside(self, name: Path) -> Path:
        """Return the path to change. A link on the way could lead gpufit to the user's files."""
        if any((self._view / parent).is_symlink() for parent in name.parents[:-1]):
            raise NotADirectoryError(f"the program has put a link in place of a folder of {name}")
        return self._view / name

    def _states(self, folder: Path) -> Iterator[tuple[Path, _State]]:
        for entry in list(os.scandir(self._written / folder)):
            if entry.name != "__pycache__":  # the next run would only compile it again
                yield folder / entry.name, _state(entry.stat(follow_symlinks=False))
                if entry.is_dir(follow_symlinks=False):
                    yield from self._states(folder / entry.name)


def _state(status: os.stat_result) -> _State:
    if stat.S_ISDIR(status.st_mode):
        return _State(stat.S_IFDIR)
    return _State(status.st_mode, status.st_size, max(status.st_mtime_ns, status.st_ctime_ns))

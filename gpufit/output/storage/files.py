"""Small facts about files and their names."""

from __future__ import annotations

import hashlib
import itertools
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.core.text import as_argument

_HINTS = {
    "read": "Check the path and its permissions.",
    "write": "Check the permissions and the free space. optimize writes elsewhere with --output.",
}


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def locate(path: Path) -> Path:
    """One spelling for each file: the real folder, then the name, which may be a symlink."""
    return Path(os.path.realpath(path.parent)) / path.name


def through_links(path: Path) -> Path:
    return Path(os.path.realpath(path))


def here() -> Path:
    try:
        return Path(os.path.realpath(Path.cwd()))
    except OSError:
        raise GpufitError("the current folder no longer exists", "Change to another.") from None


def shown(path: Path) -> Path:
    """The path as a message gives it: relative, if it lies under the current folder."""
    return path.relative_to(here()) if here() in path.parents else path


def command(name: str, path: Path, *flags: str) -> list[str]:
    """The words of a gpufit command on `path`, for an error's choices."""
    return ["gpufit", name, as_argument(str(shown(path))), *flags]


def read(path: Path, limit: int | None = None) -> bytes | None:
    """The content, or None if there is no such file."""
    with explained("read", path):
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise GpufitError("not a regular file", "Give a file's path.", file=shown(path))
            if limit is not None and status.st_size > limit:
                raise GpufitError("far too large", "Check the path.", file=shown(path))
            return path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None


def mode_of(path: Path) -> int:
    with explained("read", path):
        return path.stat().st_mode & 0o777


def unused_name(path: Path) -> Path:
    """`path` if it is free, or else the first free one of `path.2`, `path.3`..."""
    numbered = (path.with_name(f"{path.name}.{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not os.path.lexists(name))


def new_backup_path(config: Path) -> Path:
    return unused_name(config.with_name(f"{config.name}.backup"))


class AccessError(GpufitError):
    """The operating system refused to read or write."""


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot {action}: {error.strerror or error}"
        raise AccessError(message, _HINTS[action], file=shown(path)) from error

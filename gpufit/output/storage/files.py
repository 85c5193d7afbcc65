"""Read, hash and name files, and turn the system's refusals into errors for the user."""

import errno
import hashlib
import itertools
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.core.text import as_argument

_HINTS = {
    "read": "Check the path and its permissions.",
    "write": "Check the permissions and the free space. optimize writes elsewhere with --output.",
    "lock": "You must be allowed to write in .gpufit, on a file system that has locks.",
}
_MOUNTED_HINT = (
    "A file that is mounted by itself, as in a container, cannot be replaced in one step. "
    "Mount its folder instead, or train with the optimized copy."
)


class AccessError(GpufitError):
    """The operating system refused to read or write."""


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    """Turn an OSError into an AccessError. `action` is "read", "write" or "lock"."""
    try:
        yield
    except OSError as error:
        message = f"cannot {action}: {error.strerror or error}"
        hint = _MOUNTED_HINT if (action, error.errno) == ("write", errno.EBUSY) else _HINTS[action]
        raise AccessError(message, hint, file=shown(path)) from error


def read(path: Path, limit: int | None = None) -> bytes | None:
    """Return the content, or None if there is no such file."""
    with explained("read", path):
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise GpufitError("not a regular file", "Give a file's path.", file=shown(path))
            if limit is not None and status.st_size > limit:
                raise GpufitError("the file is too large", "Check the path.", file=shown(path))
            return path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_digest(path: Path) -> str | None:
    content = read(path)
    return None if content is None else digest(content)


def copy_owner(source: Path, path: Path) -> None:
    """Give `path` the group and the owner of `source`, as far as the system allows."""
    if sys.platform != "win32":
        with suppress(OSError):
            wanted, present = source.stat(), path.lstat()
            if present.st_uid != os.geteuid():
                return  # it is another user's
            if wanted.st_gid != present.st_gid:
                os.lchown(path, -1, wanted.st_gid)  # any member of the group may
            if wanted.st_uid != present.st_uid:
                os.lchown(path, wanted.st_uid, -1)  # only root may


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links


def locate(path: Path) -> Path:
    """Return the one spelling of a file: its real folder, then its name, which may be a link."""
    return real_path(path.parent) / path.name


def here() -> Path:
    try:
        return real_path(Path.cwd())
    except OSError:
        raise GpufitError("the current folder no longer exists", "Change to another.") from None


def shown(path: Path) -> Path:
    """Return the path for a message: relative, if it lies under the current folder."""
    return path.relative_to(here()) if here() in path.parents else path


def command(name: str, path: Path, *flags: str) -> list[str]:
    """Return the words of a gpufit command on `path`, for an error's choices."""
    return ["gpufit", name, as_argument(str(shown(path))), *flags]


def unused_name(path: Path, suffix: str) -> Path:
    """Return the first free one of `<path><suffix>`, `<path><suffix>.2`, `<path><suffix>.3`..."""
    numbers = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
    names = (path.with_name(path.name + suffix + number) for number in numbers)
    return next(name for name in names if not os.path.lexists(name))

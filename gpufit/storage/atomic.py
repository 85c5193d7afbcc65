"""Write several files so that a failure changes none, and a kill leaves each wholly old or new."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.storage.files import AccessError, explained, mode_of, read


@dataclass(frozen=True)
class Write:
    path: Path
    content: bytes
    mode: int | None = None  # None keeps an existing file's
    optional: bool = False  # left out if its folder cannot be written


def write_all(writes: Sequence[Write]) -> None:
    """Put everything on the disk under temporary names, then rename in the order given."""
    staged: list[tuple[Write, Path, bytes | None]] = []
    done: list[tuple[Write, bytes | None]] = []
    try:
        for write in writes:
            try:
                before = read(write.path)
                staged.append((write, _stage(write), before))
            except AccessError:
                if not write.optional:
                    raise
        for write, temporary, before in staged:
            _commit(temporary, write.path)
            done.append((write, before))
    except AccessError:
        _undo(done)
        raise
    finally:
        for _, temporary, _ in staged:
            _discard(temporary)


def _stage(write: Write) -> Path:
    destination = _through_links(write.path)
    temporary = destination.with_name(f".gpufit-{os.urandom(6).hex()}.tmp")
    with explained("write", write.path):
        exists = destination.exists()
        mode = mode_of(destination) if write.mode is None and exists else write.mode

        def create(name: str, flags: int) -> int:
            return os.open(name, flags, 0o666 if mode is None else mode)

        try:
            with open(temporary, "xb", opener=create) as file:
                file.write(write.content)
                file.flush()
                os.fsync(file.fileno())
            if exists and sys.platform != "win32":
                with suppress(OSError):  # only root may give a file away
                    os.chown(temporary, destination.stat().st_uid, destination.stat().st_gid)
            if mode is not None:
                with suppress(OSError):  # some file systems have no modes
                    temporary.chmod(mode)  # what the umask took off
        except BaseException:
            _discard(temporary)
            raise
    return temporary


def _commit(temporary: Path, path: Path) -> None:
    with explained("write", path):
        temporary.replace(_through_links(path))
    # So that the renames keep their order through a power cut. Windows cannot open a folder.
    with suppress(OSError):
        folder = os.open(temporary.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _undo(done: list[tuple[Write, bytes | None]]) -> None:
    # Stopping at a failure leaves a prefix of the writes, as a kill would.
    with suppress(AccessError, OSError):
        for write, before in reversed(done):
            if before is None:
                _through_links(write.path).unlink()
            else:
                write_all([replace(write, content=before, mode=None)])


def _discard(temporary: Path) -> None:
    with suppress(OSError):
        temporary.unlink()


def _through_links(path: Path) -> Path:
    return Path(os.path.realpath(path))

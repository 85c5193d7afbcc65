"""Write several files so that a failure changes none, and a kill leaves each wholly old or new."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.output.storage.files import AccessError, explained, mode_of, read, through_links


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
    for folder in {through_links(write.path).parent for write in writes}:
        for stray in strays(folder):
            discard(stray)
    try:
        for write in writes:
            try:
                before = read(write.path)
                staged.append((write, _stage(write), before))
            except AccessError:
                if not write.optional:
                    raise
        for write, temporary, before in staged:
            _commit(temporary, write)
            done.append((write, before))
    except AccessError as error:
        if not _undo(done):
            error.hint = f"{error.hint} Not all could be taken back: run the command again."
        raise
    finally:
        for _, temporary, _ in staged:
            discard(temporary)


def strays(folder: Path) -> list[Path]:
    """The temporary files in a folder."""
    try:
        return list(folder.glob(f".gpufit-{'[0-9a-f]' * 12}.tmp"))
    except OSError:
        return []


def _stage(write: Write) -> Path:
    destination = through_links(write.path)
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
            discard(temporary)
            raise
    return temporary


def _commit(temporary: Path, write: Write) -> None:
    if not os.path.lexists(temporary):  # a link leads to a folder where another run may tidy up
        temporary = _stage(write)
    with explained("write", write.path):
        temporary.replace(through_links(write.path))
    # So that the renames keep their order through a power cut. Windows cannot open a folder.
    with suppress(OSError):
        folder = os.open(temporary.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _undo(done: list[tuple[Write, bytes | None]]) -> bool:
    # Stopping at a failure leaves a prefix of the writes, as a kill would.
    try:
        for write, before in reversed(done):
            if before is None:
                through_links(write.path).unlink()
            else:
                write_all([replace(write, content=before, mode=None, optional=False)])
    except (AccessError, OSError):
        return False
    return True


def discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()

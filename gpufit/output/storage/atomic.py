"""Write several files so that a failure changes none, and a kill leaves each wholly old or new."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpufit.output.storage.files import AccessError, copy_owner, explained, read, real_path


@dataclass(frozen=True)
class Write:
    path: Path
    content: bytes
    mode: int | None = None  # None keeps an existing file's
    optional: bool = False  # left out if its folder cannot be written
    owner_from: Path | None = None  # None keeps an existing file's


def write_like(original: Path, path: Path, content: bytes) -> Write:
    """Return the write of a copy or a backup, which the same people can read as `original`."""
    with explained("read", original):
        return Write(path, content, original.stat().st_mode & 0o777, owner_from=original)


def write_all(writes: Sequence[Write]) -> None:
    """Put everything on the disk under temporary names, then rename in the order given."""
    for temporary in temporary_files(*{real_path(write.path).parent for write in writes}):
        discard(temporary)
    with ExitStack() as cleanup:
        staged, replaced = [], []
        for write in writes:
            try:
                staged.append((write, read(write.path), _stage(write, cleanup)))
            except AccessError:
                if not write.optional:
                    raise
        try:
            for write, before, temporary in staged:
                # Through a link, it lies in a folder that another run may have cleaned meanwhile.
                _rename(temporary if os.path.lexists(temporary) else _stage(write, cleanup), write)
                replaced.append((write.path, before))
        except AccessError as error:
            if not _undo(replaced):
                error.hint = f"{error.hint} Not all could be taken back: run the command again."
            raise


def temporary_files(*folders: Path) -> list[Path]:
    found: list[Path] = []
    for folder in folders:
        with suppress(OSError):
            found += folder.glob(f".gpufit-{'[0-9a-f]' * 12}.tmp")
    return found


def discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _stage(write: Write, cleanup: ExitStack) -> Path:
    """Return a temporary file beside the destination, with the content, owner and mode."""
    destination = real_path(write.path)
    temporary = destination.with_name(f".gpufit-{os.urandom(6).hex()}.tmp")
    cleanup.callback(discard, temporary)
    with explained("write", write.path):
        mode = write.mode
        if mode is None and destination.exists():
            mode = destination.stat().st_mode & 0o777
        opener = partial(os.open, mode=0o666 if mode is None else mode)
        with open(temporary, "xb", opener=opener) as file:
            file.write(write.content)
            file.flush()
            os.fsync(file.fileno())
    copy_owner(write.owner_from or destination, temporary)
    if mode is not None:
        with suppress(OSError):  # some file systems have no modes
            temporary.chmod(mode)  # puts back what the umask took off
    return temporary


def _rename(temporary: Path, write: Write) -> None:
    with explained("write", write.path):
        temporary.replace(real_path(write.path))
    # So that the renames keep their order through a power cut. Windows cannot open a folder.
    with suppress(OSError):
        folder = os.open(temporary.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _undo(replaced: list[tuple[Path, bytes | None]]) -> bool:
    """Return whether all was put back. A failure leaves the first few writes, as a kill would."""
    try:
        for path, before in reversed(replaced):
            if before is None:
                real_path(path).unlink()
            else:
                write_all([Write(path, before)])
    except (AccessError, OSError):
        return False
    return True

"""Hold the records of a few folders under lock while a command changes them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpufit.errors import GpufitError
from gpufit.storage.atomic import Write
from gpufit.storage.files import AccessError, explained, shown, unused_name
from gpufit.storage.record import Record, dump, load

_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Ledger:
    main: Record  # of the folder that the command writes in
    records: list[Record]  # that one last, after the others that could be opened

    def writes(self) -> list[Write]:
        writes = []
        for record in self.records:
            files = {}
            if not os.path.lexists(ignore := record.path.with_name(".gitignore")):
                files[ignore] = b"*\n"
            if record.damaged is not None:
                files[_aside(record)] = record.damaged
            files[record.path] = dump(record)
            optional = record is not self.main
            writes += [Write(path, content, optional=optional) for path, content in files.items()]
        return writes

    def warnings(self) -> tuple[str, ...]:
        """Ask before writing, while the names that damaged records will get are still free."""
        return tuple(
            f"{shown(record.path)} was damaged and is now {_aside(record).name}; "
            "restore no longer knows the earlier backups there, which are plain copies"
            for record in self.records
            if record.damaged is not None
        )


@contextmanager
def open_ledger(main: Path, others: Iterable[Path]) -> Iterator[Ledger]:
    """`main` must be writable. The others only help to find things later, and may not be."""
    with ExitStack() as stack:
        records = {}
        for folder in sorted({main, *others}):  # one order for all, or two runs could deadlock
            try:
                stack.enter_context(_locked(folder))
                records[folder] = load(folder)
            except AccessError:
                if folder == main:
                    raise
        record = records.pop(main)
        yield Ledger(record, [*records.values(), record])


def _aside(record: Record) -> Path:
    return unused_name(record.path.with_name("record.json.damaged"))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    record_path = Record(folder).path
    home, lock_path = record_path.parent, record_path.with_name("lock")
    with ExitStack() as stack:
        with explained("write", folder):
            for path in (home, lock_path, record_path):
                if path.is_symlink():
                    raise AccessError(
                        "this is a link, and gpufit keeps its record only in the folder itself",
                        "Remove the link.",
                        file=shown(path),
                    )
            # A command that writes nothing leaves no folder behind.
            for path in reversed([path for path in (home, *home.parents) if not path.exists()]):
                stack.callback(_remove_if_empty, path)
            home.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(lock_path, timeout=_PATIENCE_SECONDS))
            except Timeout:
                raise GpufitError(
                    "another gpufit is still writing in this folder",
                    "Try again when it has finished.",
                    file=shown(folder),
                ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                if not record_path.exists():
                    lock_path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

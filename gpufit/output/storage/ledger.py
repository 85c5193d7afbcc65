"""Hold the records of a few folders under lock while a command changes them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage.atomic import Write
from gpufit.output.storage.files import AccessError, explained, here, shown, unused_name
from gpufit.output.storage.journal import journal_path
from gpufit.output.storage.record import Record, dump, load
from gpufit.output.storage.recovery import News, is_untidy, recover

_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Ledger:
    main: Record  # of the folder that the command writes in
    others: list[Record]  # those that could be opened
    news: News

    def writes(self, *records: Record) -> list[Write]:
        """What saves these records. A damaged one is moved out of the way at once."""
        writes = []
        for record in records:
            files = {}
            if not os.path.lexists(ignore := record.path.with_name(".gitignore")):
                files[ignore] = b"*\n"
            if record.damaged:
                self._set_aside(record)
            files[record.path] = dump(record)
            optional = record is not self.main
            writes += [Write(path, content, optional=optional) for path, content in files.items()]
        return writes

    def drop_stale_pointers(self, config: Path) -> list[Record]:
        """Make the others forget what the config's own record has. Returns those that changed."""
        changed = []
        for record in self.others:
            live = [e for e in record.applies if e.config != config or e in self.main.applies]
            if live != record.applies:
                record.applies = live
                changed.append(record)
        return changed

    def _set_aside(self, record: Record) -> None:
        aside = unused_name(record.path.with_name("record.json.damaged"))
        with explained("write", record.path):
            record.path.rename(aside)
        record.damaged = False
        self.news.warn(
            f"{shown(record.path)} was damaged and is now {aside.name}; "
            "restore no longer knows the earlier backups there, which are plain copies"
        )


@contextmanager
def open_ledger(main: Path, others: Iterable[Path], news: News) -> Iterator[Ledger]:
    """`main` must be writable. The others only help to find things later, and may not be."""
    _prepare(main)  # fails before anything is made in the others
    with ExitStack() as stack:
        records = {}
        for folder in sorted({main, *others}):  # one order for all, or two runs could deadlock
            try:
                stack.enter_context(_locked(folder))
                record = load(folder)
                recover(record, news)
                records[folder] = record
            except AccessError:
                if folder == main:
                    raise
        yield Ledger(records.pop(main), list(records.values()), news)


@contextmanager
def telling_news() -> Iterator[News]:
    """A command that fails has no warnings, so its error carries them."""
    news = News()
    try:
        yield news
    except GpufitError as error:
        notes = [f"Note: {warning}." for warning in news.warnings]
        error.hint = " ".join(filter(None, [*notes, error.hint])) or None
        raise


def tidy_around(file: Path | None, news: News) -> None:
    """Recover wherever a command on `file` may look, before it goes by what is there."""
    start = here() if file is None else file.parent
    folders = {here(), start}
    with suppress(GpufitError):
        record = load(start)
        folders |= {entry.config.parent for entry in record.copies}
        folders |= {entry.config.parent for entry in record.applies}
    for folder in sorted(filter(is_untidy, folders)):
        # If the command needs this folder, it meets the same error itself.
        with suppress(GpufitError), _locked(folder):
            recover(load(folder), news)


def _prepare(folder: Path) -> Path:
    """Make `.gpufit`, and return the path of its lock."""
    record_path = Record(folder).path
    home, lock_path = record_path.parent, record_path.with_name("lock")
    with explained("write", folder):
        for path in (home, lock_path, record_path, journal_path(folder)):
            if path.is_symlink():
                raise AccessError(
                    "this is a link, and gpufit keeps its record only in the folder itself",
                    "Remove the link.",
                    file=shown(path),
                )
        home.mkdir(parents=True, exist_ok=True)
    return lock_path


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock file stays: a run that had opened it before its removal would lock out nobody."""
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        with explained("write", folder):
            try:
                stack.enter_context(FileLock(_prepare(folder), timeout=_PATIENCE_SECONDS))
            except Timeout:
                raise GpufitError(
                    "another gpufit is still writing in this folder",
                    "Try again when it has finished.",
                    file=shown(folder),
                ) from None
        yield

"""The locks, records and warnings of one command."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage.atomic import Write
from gpufit.output.storage.files import AccessError, copy_owner, explained, here, shown, unused_name
from gpufit.output.storage.journal import needs_recovery, recover
from gpufit.output.storage.record import Record, load, own_file

_LOCK_TIMEOUT_SECONDS = 60


class Session:
    """A context that holds its locks until it ends."""

    main: Record  # of the folder that the command writes in
    others: list[Record]  # these only lead later commands to the main one

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.undone: list[Path] = []  # configs whose last apply a recovery found to be undone
        self._locks = ExitStack()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._locks.close()
        if isinstance(error, GpufitError) and self.warnings:  # there is no result to carry them
            notes = [f"Note: {warning}." for warning in self.warnings]
            error.hint = " ".join([*notes, error.hint or ""]).rstrip()

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def recover_near(self, file: Path | None) -> None:
        """Recover in each folder where a command on `file` may look, and keep no lock."""
        start = here() if file is None else file.parent
        folders = {here(), start}
        with suppress(GpufitError):
            record = load(start)
            folders |= {entry.config.parent for entry in record.copies}
            folders |= {entry.config.parent for entry in record.applies}
        for folder in sorted(filter(needs_recovery, folders)):
            # If the command needs this folder, it meets the same error itself.
            with suppress(GpufitError), self._locks:
                self._open(folder)

    def lock(self, main: Path, others: Iterable[Path]) -> None:
        """Lock these folders and load their records. Only `main` has to be writable."""
        _make_own_folder(main)  # fails before anything is made in the others
        records = {}
        for folder in sorted({main, *others}):  # one order for all, or two runs could deadlock
            try:
                records[folder] = self._open(folder)
            except AccessError:
                if folder == main:
                    raise
        self.main, self.others = records.pop(main), list(records.values())

    def writes(self, *records: Record) -> list[Write]:
        """Return the writes that save these records. A damaged one is set aside at once."""
        writes = []
        for record in records:
            optional = record is not self.main
            if not os.path.lexists(ignore := own_file(record.folder, ".gitignore")):
                writes.append(Write(ignore, b"*\n", optional=optional))
            if record.damaged:
                self._set_aside(record)
            writes.append(record.as_write(optional))
        return writes

    def drop_stale_applies(self, config: Path) -> list[Record]:
        """Drop from the other records the applies that the main one lacks. Return those changed."""
        changed = []
        for record in self.others:
            live = [e for e in record.applies if e.config != config or e in self.main.applies]
            if live != record.applies:
                record.applies = live
                changed.append(record)
        return changed

    def _open(self, folder: Path) -> Record:
        from filelock import FileLock, Timeout  # slow to import

        _make_own_folder(folder)
        # The file stays: a run that had opened it before its removal would lock out nobody.
        lock = own_file(folder, "lock")
        with explained("lock", lock):
            try:
                self._locks.enter_context(FileLock(lock, timeout=_LOCK_TIMEOUT_SECONDS))
            except NotImplementedError as error:  # older filelocks, where flock is missing
                raise OSError("this file system has no locks") from error
            except Timeout:
                raise GpufitError(
                    "another gpufit is still writing in this folder",
                    "Try again when it has finished.",
                    file=shown(folder),
                ) from None
        for path in (lock.parent, lock):  # or a run as root would lock the folder's owner out
            copy_owner(folder, path)
        record = load(folder)
        if config := recover(record, self.warn):
            self.undone.append(config)
        return record

    def _set_aside(self, record: Record) -> None:
        aside = unused_name(record.path, ".damaged")
        with explained("write", record.path):
            record.path.rename(aside)
        record.damaged = False
        self.warn(
            f"{shown(record.path)} was damaged and is now {aside.name}; "
            "restore no longer knows the earlier backups there, which are plain copies"
        )


def _make_own_folder(folder: Path) -> None:
    with explained("write", folder):
        for name in ("", "lock", "record.json", "journal.json"):
            if own_file(folder, name).is_symlink():
                raise AccessError(
                    "this is a link, and gpufit keeps its record only in the folder itself",
                    "Remove the link.",
                    file=shown(own_file(folder, name)),
                )
        own_file(folder, "").mkdir(parents=True, exist_ok=True)

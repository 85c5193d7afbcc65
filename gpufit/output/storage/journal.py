"""What an apply or a restore notes in .gpufit/journal.json, and the recovery after a kill."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage.atomic import Write, discard, temporary_files, write_all
from gpufit.output.storage.files import explained, file_digest, read, shown
from gpufit.output.storage.record import DAMAGE, Record, backup_path, from_json, own_file

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Journal:
    """Files go by their names: all lie in the folder that holds `.gpufit`."""

    command: str  # "apply" or "restore"
    config: str
    old_sha256: str | None  # None for a config that was deleted
    new_sha256: str
    earlier_applies: int  # how many of this config's applies the command leaves alone
    new_backup: str | None
    spent_backup: str | None = None

    def as_write(self, folder: Path) -> Write:
        return Write(journal_path(folder), json.dumps(asdict(self)).encode())


def journal_path(folder: Path) -> Path:
    return own_file(folder, "journal.json")


def needs_recovery(folder: Path) -> bool:
    journal = journal_path(folder)
    if not os.path.lexists(journal.parent):
        return False
    return os.path.lexists(journal) or bool(temporary_files(folder, journal.parent))


def recover(record: Record, warn: Warn) -> Path | None:
    """Clean up after a command that was cut short. Return a config whose last apply is undone.

    It needs the folder's lock, and never writes a config. The journal goes last, so the recovery
    may itself be cut short.
    """
    path, undone = journal_path(record.folder), None
    if not needs_recovery(record.folder):
        return None
    for temporary in temporary_files(record.folder, path.parent):  # they may be what fills the disk
        discard(temporary)
    if journal := _load(record.folder):
        undone = _reconcile(journal, record, warn)
    else:
        warn(
            f"an earlier gpufit command in {record.folder} was cut short; "
            "no file is half written, and its temporary files are removed"
        )
    with explained("write", path):
        path.unlink(missing_ok=True)
    return undone


def discard_spare_backup(backup: Path | None, config: Path, warn: Warn) -> None:
    """Remove the backup only if it equals the config, so that nothing can be lost."""
    with suppress(OSError, GpufitError):
        if backup and not config.samefile(backup) and read(backup) == read(config):
            discard(backup)
            if os.path.lexists(backup):
                warn(f"{shown(backup)} is a spare backup that could not be removed")


def _load(folder: Path) -> Journal | None:
    """Return None if there is no journal, or if it is damaged."""
    with suppress(GpufitError, *DAMAGE):
        data = json.loads(read(journal_path(folder), limit=2**16) or b"")
        journal: Journal = from_json(Journal, data, folder)
        config = folder / journal.config
        for name in (journal.new_backup, journal.spent_backup):
            backup_path(config, name)  # raises for another file's name
        if journal.command in ("apply", "restore") and config.name == journal.config:
            read(config)  # raises for what cannot be a config
            return journal
    return None


def _reconcile(journal: Journal, record: Record, warn: Warn) -> Path | None:
    """Make the record and the backups agree with the config. Return what `recover` returns."""
    config, applying = record.folder / journal.config, journal.command == "apply"
    new_backup = backup_path(config, journal.new_backup)
    backed_up = new_backup is not None and os.path.lexists(new_backup)
    sha256 = file_digest(config)

    if sha256 == journal.new_sha256:
        state = "has the copy's content" if applying else "is restored"
        if backed_up:
            state += f", and its previous version is in {journal.new_backup}"
        undone, spare = not applying, backup_path(config, journal.spent_backup)
    elif sha256 == journal.old_sha256:
        state, undone, spare = "is as it was before", applying, new_backup
    else:
        state = "has been changed since; any backup of it is kept"
        # An apply writes its backup before the config, so with no backup it never took place.
        undone, spare = applying and new_backup is not None and not backed_up, None

    warn(f"an earlier {journal.command} was cut short: {shown(config)} {state}")
    if undone and record.forget_applies(config, keep=journal.earlier_applies):
        write_all([record.as_write()])
    discard_spare_backup(spare, config, warn)
    return config if undone else None

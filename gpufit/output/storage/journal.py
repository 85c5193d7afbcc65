"""The note that an apply or a restore keeps while it works, .gpufit/journal.json."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage.atomic import Write
from gpufit.output.storage.files import read
from gpufit.output.storage.record import is_backup_name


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

    def write(self, folder: Path) -> Write:
        return Write(journal_path(folder), json.dumps(asdict(self)).encode())


def journal_path(folder: Path) -> Path:
    return folder / ".gpufit" / "journal.json"


def load_journal(folder: Path) -> Journal | None:
    """None if there is none, or it makes no sense."""
    try:
        journal = Journal(**json.loads(read(journal_path(folder), limit=2**16) or b""))
        backups = [name for name in (journal.new_backup, journal.spent_backup) if name is not None]
        sound = (
            journal.command in ("apply", "restore")
            and Path(journal.config).name == journal.config
            and isinstance(journal.earlier_applies, int)
            and all(is_backup_name(name, journal.config) for name in backups)
        )
        if sound:
            read(folder / journal.config)  # raises for what cannot be a config
    except (GpufitError, ValueError, TypeError, RecursionError):
        return None
    return journal if sound else None

"""Tidy up after a command that was cut short, and say what it left. Needs the folder's lock."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage.atomic import Write, discard, strays, write_all
from gpufit.output.storage.files import digest, explained, read, shown
from gpufit.output.storage.journal import Journal, journal_path, load_journal
from gpufit.output.storage.record import Record, dump


@dataclass
class News:
    """What a command found on its way."""

    warnings: list[str] = field(default_factory=list)
    undone: list[Path] = field(default_factory=list)  # configs whose last apply proved undone

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)


def is_untidy(folder: Path) -> bool:
    journal = journal_path(folder)
    return os.path.lexists(journal.parent) and bool(os.path.lexists(journal) or _strays(folder))


def recover(record: Record, news: News) -> None:
    """Never writes a config. The journal goes last, so this too may be cut short."""
    if not is_untidy(record.folder):
        return
    for stray in _strays(record.folder):  # first, since they may be what fills the disk
        discard(stray)
    if journal := load_journal(record.folder):
        _settle(journal, record, news)
    else:
        news.warn(
            f"an earlier gpufit command in {record.folder} was cut short; "
            "no file is half written, and its temporary files are removed"
        )
    with explained("write", journal_path(record.folder)):
        journal_path(record.folder).unlink(missing_ok=True)


def drop_applies(record: Record, config: Path, keep: int) -> None:
    """Forget all but the config's first `keep` applies, on the disk too."""
    if record.forget(config, keep):
        write_all([Write(record.path, dump(record))])


def discard_spare(backup: Path | None, config: Path, news: News) -> None:
    """Only a backup that holds just what the config holds, so nothing can be lost."""
    with suppress(OSError, GpufitError):
        if backup and not config.samefile(backup) and read(backup) == read(config):
            discard(backup)
            if os.path.lexists(backup):
                news.warn(f"{shown(backup)} is a spare backup that could not be removed")


def _settle(journal: Journal, record: Record, news: News) -> None:
    config, applying = record.folder / journal.config, journal.command == "apply"
    new_backup, spent_backup = (
        record.folder / name if name else None
        for name in (journal.new_backup, journal.spent_backup)
    )
    backed_up = new_backup is not None and os.path.lexists(new_backup)
    content = read(config)
    sha256 = None if content is None else digest(content)

    if sha256 == journal.new_sha256:
        state = "has the copy's content" if applying else "is restored"
        state += f", and its previous version is in {journal.new_backup}" if backed_up else ""
        undone, spare = not applying, spent_backup
    elif sha256 == journal.old_sha256:
        state, undone, spare = "is as it was before", applying, new_backup
    else:
        # An apply writes its backup before the config.
        undone, spare = applying and new_backup is not None and not backed_up, None
        state = "has been changed since; any backup of it is kept"

    news.warn(f"an earlier {journal.command} was cut short: {shown(config)} {state}")
    if undone:
        news.undone.append(config)
        drop_applies(record, config, journal.earlier_applies)
    discard_spare(spare, config, news)


def _strays(folder: Path) -> list[Path]:
    return [*strays(folder), *strays(journal_path(folder).parent)]

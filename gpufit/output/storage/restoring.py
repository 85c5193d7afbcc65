"""Undo an apply."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage import bounds
from gpufit.output.storage.atomic import Write, discard, write_all
from gpufit.output.storage.files import (
    AccessError,
    digest,
    here,
    locate,
    mode_of,
    new_backup_path,
    read,
    shown,
)
from gpufit.output.storage.journal import Journal, journal_path
from gpufit.output.storage.ledger import Ledger, open_ledger, telling_news, tidy_around
from gpufit.output.storage.naming import readings
from gpufit.output.storage.record import ApplyEntry, Record, load
from gpufit.output.storage.recovery import News


@dataclass(frozen=True)
class Restored:
    """`backup` holds the content that a forced restore replaced.

    `changed` is False where `config` already had its earlier content.
    """

    config: Path
    backup: Path | None
    changed: bool
    warnings: tuple[str, ...] = ()


def restore(config: Path | None = None, *, force: bool = False) -> Restored:
    """Undo the last apply to `config`; by default, the last apply from the current folder."""
    named = config and locate(config)
    with telling_news() as news:
        tidy_around(named, news)
        config = _last_applied(news) if named is None else _config_meant(named)
        kept, changed = None, False
        # Where tidying up has settled the last apply, the one before it is not meant.
        if config not in news.undone:
            record = load(config.parent)
            _pending(record, config)  # fails before a lock is made in an unrelated folder
            if named != config:
                bounds.check_config(record, config, "restore", force)
            others = [here()] if os.path.lexists(Record(here()).path) else []
            with open_ledger(config.parent, others, news) as ledger:
                if config not in news.undone:
                    kept, changed = _undo_last(config, ledger, force)
    return Restored(config, kept, changed, tuple(news.warnings))


def _undo_last(config: Path, ledger: Ledger, force: bool) -> tuple[Path | None, bool]:
    """Returns the backup of an edited config, and whether the config changed."""
    current = read(config)
    sha256 = None if current is None else digest(current)
    pending = _pending(ledger.main, config)
    if current is not None and sha256 == pending[-1].before_sha256:
        undone, earlier = pending[-1:], current  # by hand
    else:
        undone, earlier = _way_back(pending, force)
    changed = earlier != current
    edited = sha256 != undone[0].after_sha256
    if changed and edited and not force:
        raise GpufitError(
            f"this config {'was deleted' if current is None else 'has changed'} "
            "since it was applied",
            "Restore it anyway with --force, which keeps any edited version in a backup.",
            file=shown(config),
        )

    writes, kept = [], None
    spent = undone[0].backup if _backed_up(undone[0]) is not None else None
    if changed and edited and current is not None:
        kept = new_backup_path(config)
        writes.append(Write(kept, current, mode_of(config)))
    if changed:
        writes.append(Write(config, earlier, mode_of(spent) if current is None and spent else None))
    left = len(pending) - len(undone)
    ledger.main.forget(config, left)
    backups = (path.name if path else None for path in (kept, spent))
    journal = Journal("restore", config.name, sha256, digest(earlier), left, *backups)
    write_all([journal.write(config.parent), *writes, *ledger.writes(ledger.main)])
    # The backup goes once the config has its content again. If it stays, so does the journal.
    with suppress(OSError):
        if spent:
            spent.unlink()
        discard(journal_path(config.parent))
    # Until now these led the next command to the journal. A stale one does no harm.
    with suppress(AccessError):
        write_all(ledger.writes(*ledger.drop_stale_pointers(config)))
    return kept, changed


def _last_applied(news: News) -> Path:
    if news.undone:
        return news.undone[-1]
    record = load(here())
    started_here = [entry for entry in record.applies if entry.started_here]
    for entry in reversed(record.applies + started_here):
        config = locate(entry.config)
        beside = load(config.parent)
        # It may have been undone from another folder.
        if entry in beside.applies or beside.damaged:
            return config
    raise record.missing(
        "no apply from this folder is left to undo", "Give the path of the config to restore."
    )


def _config_meant(file: Path) -> Path:
    """The file itself, unless it is only known as the optimized copy of a config."""
    record = load(file.parent)
    originals = [entry.config for entry in record.copies if entry.copy == file]
    applied = {entry.config for entry in record.applies}
    originals = originals or [named.config for named in readings(file) if named.config in applied]
    return locate(originals[-1]) if originals and file not in applied else file


def _pending(record: Record, config: Path) -> list[ApplyEntry]:
    entries = record.applies_to(config)
    if not entries:
        raise record.missing(
            "no apply to this config is left to undo",
            "restore only undoes `gpufit apply`; check the path.",
            config,
        )
    return entries


def _way_back(pending: list[ApplyEntry], force: bool) -> tuple[list[ApplyEntry], bytes]:
    """The applies to undo and the content before them. Force passes over a lost backup."""
    hint = "Recover the config from version control or another copy."
    for start in reversed(range(len(pending))):
        content = _backed_up(pending[start])
        if content is not None:
            if force or start == len(pending) - 1:
                return pending[start:], content
            hint = "--force goes back to an earlier backup, and keeps the present version."
            break

    last = pending[-1]
    if last.backup is None:
        problem = "it was applied with --no-backup"
    elif read(last.backup) is None:
        problem = f"its backup {last.backup.name} is missing"
    else:
        problem = f"its backup {last.backup.name} was altered"
    raise GpufitError(f"cannot restore this config: {problem}", hint, file=shown(last.config))


def _backed_up(entry: ApplyEntry) -> bytes | None:
    content = read(entry.backup) if entry.backup else None
    return content if content is not None and digest(content) == entry.before_sha256 else None

"""Undo an apply."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage.atomic import Write, discard, write_all, write_like
from gpufit.output.storage.checks import check_link
from gpufit.output.storage.copy_names import split_name
from gpufit.output.storage.files import (
    AccessError,
    command,
    digest,
    here,
    locate,
    read,
    shown,
    unused_name,
)
from gpufit.output.storage.journal import Journal, journal_path
from gpufit.output.storage.record import ApplyEntry, Record, backup_path, load
from gpufit.output.storage.session import Session

_BY_HAND = "If .gpufit was deleted, put the .backup file back by hand: it is a plain copy."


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
    named, kept, changed = config and locate(config), None, False
    with Session() as session:
        session.recover_near(named)
        config = _config_of(named) if named else _last_applied(session)
        # Where a recovery has undone the last apply, the one before it is not meant.
        if config not in session.undone:
            record = load(config.parent)
            _applies_to_undo(record, config)  # fails before a lock is made in an unrelated folder
            if named != config:
                check_link(record, config, "restore", force)
            session.lock(config.parent, [here()] if os.path.lexists(Record(here()).path) else [])
        if config not in session.undone:  # taking the lock recovers too
            kept, changed = _undo_last_apply(config, force, session)
    return Restored(config, kept, changed, tuple(session.warnings))


def _undo_last_apply(config: Path, force: bool, session: Session) -> tuple[Path | None, bool]:
    """Return the backup of an edited config, and whether the config changed."""
    current = read(config)
    sha256 = None if current is None else digest(current)
    applies = _applies_to_undo(session.main, config)
    if current is not None and sha256 == applies[-1].before_sha256:  # it was undone by hand
        index, earlier = len(applies) - 1, current
    else:
        index, earlier = _intact_backup(applies, force)
    entry, changed = applies[index], earlier != current
    edited = changed and sha256 != entry.after_sha256
    if edited and not force:
        raise GpufitError(
            f"this config {'was deleted' if current is None else 'has changed'} "
            "since it was applied",
            "Restore it anyway with --force, which keeps any edited version in a backup.",
            file=shown(config),
        )

    writes, kept = [], None
    spent = None if _backup_content(entry) is None else backup_path(config, entry.backup)
    if edited and current is not None:
        kept = unused_name(config, ".backup")
        writes.append(write_like(config, kept, current))
    if current is None and spent:
        writes.append(write_like(spent, config, earlier))
    elif changed:
        writes.append(Write(config, earlier))
    session.main.forget_applies(config, keep=index)
    backups = (path.name if path else None for path in (kept, spent))
    journal = Journal("restore", config.name, sha256, digest(earlier), index, *backups)
    write_all([journal.as_write(config.parent), *writes, *session.writes(session.main)])
    # The backup goes once the config has its content again. If it stays, so does the journal.
    with suppress(OSError):
        if spent:
            spent.unlink()
        discard(journal_path(config.parent))
    # Until now the other records led the next command to the journal. A stale one does no harm.
    with suppress(AccessError):
        write_all(session.writes(*session.drop_stale_applies(config)))
    return kept, changed


def _last_applied(session: Session) -> Path:
    if session.undone:
        return session.undone[-1]
    record = load(here())
    started_here = [entry for entry in record.applies if entry.started_here]
    for entry in reversed(record.applies + started_here):
        config = locate(entry.config)
        beside = load(config.parent)
        if entry in beside.applies or beside.damaged:  # else it was undone from another folder
            return config
    hint = f"Give the path of the config to restore. {_BY_HAND}"
    raise record.missing("no apply from this folder is left to undo", hint)


def _config_of(file: Path) -> Path:
    """Return the file itself, unless it is only known as the optimized copy of a config."""
    record = load(file.parent)
    applied = {entry.config for entry in record.applies}
    configs = [entry.config for entry in record.copies if entry.copy == file]
    configs = configs or [named.config for named in split_name(file) if named.config in applied]
    return locate(configs[-1]) if configs and file not in applied else file


def _applies_to_undo(record: Record, config: Path) -> list[ApplyEntry]:
    if applies := record.applies_to(config):
        return applies
    message = "no apply to this config is left to undo"
    applied = {entry.config for entry in record.applies if entry.config.parent == record.folder}
    if applied:
        choices = [command("restore", path) for path in sorted(applied)]
        hint = "These configs in its folder can be restored:"
        raise GpufitError(message, hint, file=shown(config), choices=choices)
    raise record.missing(message, f"Check the path. {_BY_HAND}", config)


def _intact_backup(applies: list[ApplyEntry], force: bool) -> tuple[int, bytes]:
    """Return the last apply's index and backup. With `force`, the last whose backup is intact."""
    hint = "Recover the config from version control or another copy."
    for index in reversed(range(len(applies))):
        if (content := _backup_content(applies[index])) is not None:
            if force or index == len(applies) - 1:
                return index, content
            hint = "--force goes back to an earlier backup, and keeps the present version."
            break
    config = applies[-1].config
    problem = "it was applied with --no-backup"
    if backup := backup_path(config, applies[-1].backup):
        fate = "is missing" if read(backup) is None else "was altered"
        problem = f"its backup {backup.name} {fate}"
    raise GpufitError(f"cannot restore this config: {problem}", hint, file=shown(config))


def _backup_content(entry: ApplyEntry) -> bytes | None:
    """Return None if the apply has no backup, or if it is missing or altered."""
    backup = backup_path(entry.config, entry.backup)
    content = read(backup) if backup else None
    return content if content is not None and digest(content) == entry.before_sha256 else None

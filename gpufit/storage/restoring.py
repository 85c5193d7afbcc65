"""Undo an apply."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpufit.errors import GpufitError
from gpufit.storage.atomic import Write, write_all
from gpufit.storage.files import digest, here, locate, mode_of, new_backup_path, read, shown
from gpufit.storage.ledger import open_ledger
from gpufit.storage.naming import readings
from gpufit.storage.record import ApplyEntry, Record, load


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
    cwd = here()
    config = _last_applied(cwd) if config is None else _config_meant(locate(config))
    _pending(load(config.parent), config)  # fails before a lock is made in an unrelated folder
    with open_ledger(config.parent, [cwd]) as ledger:
        current = read(config)
        current_sha256 = None if current is None else digest(current)
        pending = _pending(ledger.main, config)
        if current is not None and current_sha256 == pending[-1].before_sha256:
            undone, earlier = pending[-1:], current  # undone by hand, or an apply was cut short
        else:
            undone, earlier = _way_back(pending, force)
        changed = earlier != current
        edited = current_sha256 != undone[0].after_sha256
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
            mode = mode_of(spent) if current is None and spent else None
            writes.append(Write(config, earlier, mode))
        for record in ledger.records:
            _forget(undone, record)
        warnings = ledger.warnings()
        # The backup goes last, once the config has its content again.
        write_all([*writes, *ledger.writes()])
        if spent:
            with suppress(OSError):
                spent.unlink()
    return Restored(config, kept, changed, warnings)


def _last_applied(cwd: Path) -> Path:
    record = load(cwd)
    started_here = [entry for entry in record.applies if entry.started_here]
    for entry in reversed(record.applies + started_here):
        config = locate(entry.config)
        beside = load(config.parent)
        # It may have been undone from another folder.
        if entry in beside.applies or beside.damaged is not None:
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
    entries = [entry for entry in record.applies if entry.config == config]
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


def _forget(undone: list[ApplyEntry], record: Record) -> None:
    record.applies.reverse()  # of two equal entries, the newer is the one undone
    for entry in undone:
        if entry in record.applies:
            record.applies.remove(entry)
    record.applies.reverse()

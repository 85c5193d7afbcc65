"""Put an optimized copy in place of its original."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.errors import GpufitError
from gpufit.storage.atomic import Write, write_all
from gpufit.storage.files import digest, here, locate, mode_of, new_backup_path, read, shown
from gpufit.storage.ledger import open_ledger
from gpufit.storage.record import ApplyEntry, CopyEntry, Record, load


@dataclass(frozen=True)
class Applied:
    """`changed` is False where `config` already had the content of `source`."""

    config: Path
    source: Path
    backup: Path | None
    changed: bool
    warnings: tuple[str, ...] = ()


def apply(file: Path | None = None, *, backup: bool = True, force: bool = False) -> Applied:
    """Replace a config by its optimized copy.

    `file` is either of the two; by default, the last copy made from the current folder.
    """
    cwd = here()
    found = _last_made(cwd) if file is None else _involving(locate(file))
    config, copy = locate(found.config), found.copy
    with open_ledger(config.parent, [cwd]) as ledger:
        old, new = read(config), read(copy)
        if new is None:
            raise GpufitError(
                "this optimized copy no longer exists",
                "Run `gpufit optimize` again.",
                file=shown(copy),
            )
        if old is None:
            raise GpufitError(
                "this config no longer exists",
                f"Use {shown(copy)} as it is.",
                file=shown(config),
            )
        entry = _authority(ledger.main, config, copy, new)
        if old == new:
            return Applied(config, copy, backup=None, changed=False)
        if not force:
            _check_unchanged(entry, old, new, ledger.main)

        backup_path = new_backup_path(config) if backup else None
        applied = ApplyEntry(config, digest(old), digest(new), backup_path)
        for record in ledger.records:
            record.applies.append(replace(applied, started_here=record.folder == cwd))
        warnings = ledger.warnings()
        # The config goes last: whenever it is new, its backup and the record exist.
        backups = [Write(backup_path, old, mode_of(config))] if backup_path else []
        write_all([*backups, *ledger.writes(), Write(config, new)])
    return Applied(config, copy, backup_path, changed=True, warnings=warnings)


def _last_made(cwd: Path) -> CopyEntry:
    record = load(cwd)
    entries = [entry for entry in record.copies if entry.started_here] or record.copies
    if not entries:
        raise record.missing(
            "no optimized copy was made from this folder",
            "Run `gpufit optimize CONFIG` first, or give the path of a copy.",
        )
    return entries[-1]


def _involving(file: Path) -> CopyEntry:
    record = load(file.parent)
    content = read(file)
    if as_copy := [entry for entry in record.copies if entry.copy == file]:
        return _best(as_copy, content)
    if as_config := [entry for entry in record.copies if entry.config == file]:
        return as_config[-1]
    if content is None:
        raise GpufitError("no such file", "Check the path.", file=shown(file))
    raise record.missing(
        "gpufit has no record of optimizing this file, or of writing it",
        "Run `gpufit optimize CONFIG` first.",
        file,
    )


def _authority(record: Record, config: Path, copy: Path, content: bytes) -> CopyEntry:
    """Other records only point the way. The one beside the config decides if it is written."""
    entries = [entry for entry in record.copies if (entry.config, entry.copy) == (config, copy)]
    if not entries:
        raise record.missing(
            f"the record beside this config does not know {shown(copy)}",
            "Run `gpufit optimize` on it again.",
            config,
        )
    return _best(entries, content)


def _best(entries: list[CopyEntry], content: bytes | None) -> CopyEntry:
    """The newest entry that accounts for the copy's content, or else the newest."""
    sha256 = None if content is None else digest(content)
    return ([entry for entry in entries if entry.copy_sha256 == sha256] or entries)[-1]


def _check_unchanged(entry: CopyEntry, old: bytes, new: bytes, record: Record) -> None:
    again = "Run `gpufit optimize` again"
    if digest(old) != entry.config_sha256:
        applied = any(
            (done.config, done.after_sha256) == (entry.config, digest(old))
            for done in record.applies
        )
        raise GpufitError(
            f"this config has changed since {entry.copy.name} was made from it",
            f"{'Another copy was applied: run `gpufit restore` first' if applied else again}, "
            "or replace it anyway with --force.",
            file=shown(entry.config),
        )
    if digest(new) != entry.copy_sha256:
        raise GpufitError(
            "this copy was edited since gpufit wrote it, so the verdict no longer covers it",
            "Check it with `gpufit estimate`, then apply it with --force.",
            file=shown(entry.copy),
        )
    for path, sha256 in entry.companions.items():
        content = read(path)
        if content is None or digest(content) != sha256:
            raise GpufitError(
                f"{entry.copy.name} needs this file, which is missing or has changed",
                f"{again}, or apply anyway with --force.",
                file=shown(path),
            )

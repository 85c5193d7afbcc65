"""Put an optimized copy in place of its original."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.errors import GpufitError
from gpufit.storage.atomic import Write, write_all
from gpufit.storage.choosing import LocalTarget, choose, no_gpu
from gpufit.storage.files import (
    command,
    digest,
    here,
    locate,
    mode_of,
    new_backup_path,
    read,
    shown,
)
from gpufit.storage.ledger import open_ledger
from gpufit.storage.naming import KnownTargets, NamedCopy
from gpufit.storage.record import ApplyEntry, CopyEntry, Record, best_entry


@dataclass(frozen=True)
class Applied:
    """`changed` is False where `config` already had the content of `source`."""

    config: Path
    source: Path
    backup: Path | None
    changed: bool
    warnings: tuple[str, ...] = ()


def apply(
    file: Path | None = None,
    *,
    backup: bool = True,
    force: bool = False,
    local_target: LocalTarget = no_gpu,
    known_targets: KnownTargets = tuple,
) -> Applied:
    """Replace a config by its optimized copy.

    `file` is either of the two; by default, the last copy made from the current folder.
    The two functions are only called where there is a choice to make.
    """
    cwd = here()
    found = choose(file and locate(file), local_target, known_targets)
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
        entry = None if isinstance(found, NamedCopy) else _authority(ledger.main, config, copy, new)
        if old == new:
            return Applied(config, copy, backup=None, changed=False)
        if not force:
            if entry is None:
                raise GpufitError(
                    f"nothing shows that this config has not changed since {copy.name} was made",
                    "There is no record of that copy here. Run `gpufit optimize` again, "
                    "or apply it anyway, with a backup:",
                    file=shown(config),
                    choices=[command("apply", copy, "--force")],
                )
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


def _authority(record: Record, config: Path, copy: Path, content: bytes) -> CopyEntry:
    """Other records only point the way. The one beside the config decides if it is written."""
    entries = [entry for entry in record.copies if (entry.config, entry.copy) == (config, copy)]
    if not entries:
        raise record.missing(
            f"the record beside this config does not know {shown(copy)}",
            "Run `gpufit optimize` on it again.",
            config,
        )
    return best_entry(entries, content)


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

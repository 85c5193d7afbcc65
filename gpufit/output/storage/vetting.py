"""Decide whether a copy may replace its config."""

from __future__ import annotations

from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage import bounds
from gpufit.output.storage.choosing import Choice
from gpufit.output.storage.files import command, digest, locate, read, shown
from gpufit.output.storage.record import CopyEntry, Record, best_entry


def vetted(found: Choice, record: Record, named: Path | None, force: bool) -> tuple[bytes, bytes]:
    """The content of the config and of the copy. `record` is the one beside the config."""
    config, copy = locate(found.config), found.copy
    old, new = read(config), read(copy)
    if new is None:
        raise GpufitError(
            "this optimized copy no longer exists", "Run `gpufit optimize` again.", file=shown(copy)
        )
    if old is None:
        raise GpufitError(
            "this config no longer exists", f"Use {shown(copy)} as it is.", file=shown(config)
        )
    entry = _authority(record, config, found, new) if isinstance(found, CopyEntry) else None
    if old == new:
        return old, new
    if named != config:
        bounds.check_config(record, config, "apply", force)
    if named != copy:
        bounds.check_copy(config, copy)
    if force:
        return old, new
    if entry is None:
        raise GpufitError(
            f"nothing shows that this config has not changed since {copy.name} was made",
            "There is no record of that copy here. Run `gpufit optimize` again, "
            "or apply it anyway, with a backup:",
            file=shown(config),
            choices=[command("apply", config if bounds.leads_out(config) else copy, "--force")],
        )
    _check_unchanged(entry, old, new, record)
    return old, new


def _authority(record: Record, config: Path, found: CopyEntry, content: bytes) -> CopyEntry:
    """Other records only point the way. The one beside the config decides if it is written."""
    entries = [e for e in record.copies if (e.config, e.copy) == (config, found.copy)]
    if not any(entry.copy_sha256 == found.copy_sha256 for entry in entries):
        raise record.missing(
            f"the record beside this config does not know {shown(found.copy)}",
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

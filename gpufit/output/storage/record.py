"""The record of one folder, .gpufit/record.json. Every later gpufit must read this format.

Paths are absolute in memory and relative to the folder on disk.
"""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from gpufit.core.errors import GpufitError
from gpufit.output.storage.files import AccessError, digest, read, shown

VERSION = 1
_MOST_BYTES = 2**26  # well over 100,000 entries
_OPTIONAL: dict[str, Any] = {"group": str, "gpu_kind": str, "needs_mib": int}  # in a copy's entry
_T = TypeVar("_T")


@dataclass(frozen=True)
class CopyEntry:
    """`optimize` made `copy` from `config`."""

    config: Path
    config_sha256: str
    copy: Path
    copy_sha256: str
    target: str
    companions: dict[Path, str]
    started_here: bool = field(default=False, compare=False)
    group: str | None = field(default=None, compare=False)  # shared by one command's copies
    gpu_kind: str | None = field(default=None, compare=False)
    needs_mib: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ApplyEntry:
    """`apply` replaced `config`, and `restore` has not undone it."""

    config: Path
    before_sha256: str
    after_sha256: str
    backup: Path | None
    started_here: bool = field(default=False, compare=False)


@dataclass
class Record:
    """Both lists run from oldest to newest."""

    folder: Path
    copies: list[CopyEntry] = field(default_factory=list)
    applies: list[ApplyEntry] = field(default_factory=list)
    links: dict[Path, str] = field(default_factory=dict)  # see bounds.py
    damaged: bool = False

    @property
    def path(self) -> Path:
        return self.folder / ".gpufit" / "record.json"

    def applies_to(self, config: Path) -> list[ApplyEntry]:
        return [entry for entry in self.applies if entry.config == config]

    def forget(self, config: Path, keep: int) -> bool:
        """Drop all but the config's first `keep` applies. Returns whether there were more."""
        dropped = [i for i, entry in enumerate(self.applies) if entry.config == config][keep:]
        self.applies = [entry for i, entry in enumerate(self.applies) if i not in dropped]
        return bool(dropped)

    def missing(self, message: str, hint: str, file: Path | None = None) -> GpufitError:
        """The error for an entry that is not here, which damage would explain."""
        if not self.damaged:
            return GpufitError(message, hint, file=file and shown(file))
        return GpufitError(
            "this record is damaged",
            "`gpufit optimize` sets it aside and starts a new one. "
            "Each .backup file is a plain copy that you can put back by hand.",
            file=shown(self.path),
        )


def best_entry(entries: list[CopyEntry], content: bytes | None) -> CopyEntry:
    """The newest entry that accounts for the copy's content, or else the newest."""
    sha256 = None if content is None else digest(content)
    return ([entry for entry in entries if entry.copy_sha256 == sha256] or entries)[-1]


def load(folder: Path) -> Record:
    record = Record(folder)
    try:
        content = read(record.path, _MOST_BYTES)
    except AccessError:
        raise
    except GpufitError:  # too large, or not a file
        return Record(folder, damaged=True)
    if content is None:
        return record
    try:
        data = json.loads(content)
        version = _typed(data["version"], int)
        if version > VERSION:
            raise GpufitError(
                f"this record has format version {version}; this gpufit reads version {VERSION}",
                "A newer gpufit wrote it. Upgrade gpufit.",
                file=shown(record.path),
            )
        copies = [_parse_copy(item, folder) for item in _typed(data["copies"], list)]
        applies = [_parse_apply(item, folder) for item in _typed(data["applies"], list)]
        links = _parse_hashes(data.get("links", {}), folder)
    except (ValueError, KeyError, TypeError, RecursionError):
        return Record(folder, damaged=True)
    return Record(folder, copies, applies, links)


def dump(record: Record) -> bytes:
    def name(path: Path) -> str:
        try:
            return Path(os.path.relpath(path, record.folder)).as_posix()
        except ValueError:  # no relative path leads to another Windows drive
            return path.as_posix()

    copies = [
        {
            "config": name(entry.config),
            "config_sha256": entry.config_sha256,
            "copy": name(entry.copy),
            "copy_sha256": entry.copy_sha256,
            "target": entry.target,
            "companions": {name(path): sha256 for path, sha256 in entry.companions.items()},
            "started_here": entry.started_here,
            **{key: value for key in _OPTIONAL if (value := getattr(entry, key)) is not None},
        }
        for entry in record.copies
    ]
    applies = [
        {
            "config": name(entry.config),
            "before_sha256": entry.before_sha256,
            "after_sha256": entry.after_sha256,
            "backup": entry.backup and entry.backup.name,
            "started_here": entry.started_here,
        }
        for entry in record.applies
    ]
    data = {"version": VERSION, "copies": copies, "applies": applies}
    if record.links:
        data["links"] = {name(path): stamp for path, stamp in record.links.items()}
    return f"{json.dumps(data, indent=2)}\n".encode()


def is_backup_name(name: str, config: str) -> bool:
    """Backups get deleted, so nothing but one beside its config may pass for one."""
    return bool(re.fullmatch(re.escape(config) + r"\.backup(\.\d+)?", name))


def _parse_copy(item: Any, folder: Path) -> CopyEntry:
    return CopyEntry(
        config=_parse_path(item["config"], folder),
        config_sha256=_typed(item["config_sha256"], str),
        copy=_parse_path(item["copy"], folder),
        copy_sha256=_typed(item["copy_sha256"], str),
        target=_typed(item["target"], str),
        companions=_parse_hashes(item["companions"], folder),
        started_here=_typed(item["started_here"], bool),
        **{name: _typed(item[name], kind) for name, kind in _OPTIONAL.items() if name in item},
    )


def _parse_apply(item: Any, folder: Path) -> ApplyEntry:
    config, backup = _parse_path(item["config"], folder), item["backup"]
    if backup is not None and not is_backup_name(backup, config.name):
        raise ValueError(backup)
    return ApplyEntry(
        config=config,
        before_sha256=_typed(item["before_sha256"], str),
        after_sha256=_typed(item["after_sha256"], str),
        backup=backup and config.with_name(backup),
        started_here=_typed(item["started_here"], bool),
    )


def _parse_hashes(item: Any, folder: Path) -> dict[Path, str]:
    pairs = _typed(item, dict).items()
    return {_parse_path(name, folder): _typed(sha256, str) for name, sha256 in pairs}


def _parse_path(name: Any, folder: Path) -> Path:
    if b"\0" in os.fsencode(_typed(name, str)):
        raise ValueError(name)
    return Path(os.path.normpath(folder / name))


def _typed(value: Any, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(value)
    return value

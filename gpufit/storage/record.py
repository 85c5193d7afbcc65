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

from gpufit.errors import GpufitError
from gpufit.storage.files import digest, read, shown

VERSION = 1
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
    damaged: bytes | None = None  # the file's content, if it made no sense

    @property
    def path(self) -> Path:
        return self.folder / ".gpufit" / "record.json"

    def missing(self, message: str, hint: str, file: Path | None = None) -> GpufitError:
        """The error for an entry that is not here, which damage would explain."""
        if self.damaged is None:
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
    content = read(record.path)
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
    except (ValueError, KeyError, TypeError, RecursionError):
        return Record(folder, damaged=content)
    return Record(folder, copies, applies)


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
            **({} if entry.group is None else {"group": entry.group}),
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
    return f"{json.dumps(data, indent=2)}\n".encode()


def _parse_copy(item: Any, folder: Path) -> CopyEntry:
    return CopyEntry(
        config=_parse_path(item["config"], folder),
        config_sha256=_typed(item["config_sha256"], str),
        copy=_parse_path(item["copy"], folder),
        copy_sha256=_typed(item["copy_sha256"], str),
        target=_typed(item["target"], str),
        companions={
            _parse_path(name, folder): _typed(sha256, str)
            for name, sha256 in _typed(item["companions"], dict).items()
        },
        started_here=_typed(item["started_here"], bool),
        group=None if item.get("group") is None else _typed(item["group"], str),
    )


def _parse_apply(item: Any, folder: Path) -> ApplyEntry:
    config, backup = _parse_path(item["config"], folder), item["backup"]
    # restore deletes this file, so it can only be a backup that lies beside its config.
    if backup is not None and not re.fullmatch(
        re.escape(config.name) + r"\.backup(\.\d+)?", backup
    ):
        raise ValueError(backup)
    return ApplyEntry(
        config=config,
        before_sha256=_typed(item["before_sha256"], str),
        after_sha256=_typed(item["after_sha256"], str),
        backup=backup and config.with_name(backup),
        started_here=_typed(item["started_here"], bool),
    )


def _parse_path(name: Any, folder: Path) -> Path:
    if b"\0" in os.fsencode(_typed(name, str)):
        raise ValueError(name)
    return Path(os.path.normpath(folder / name))


def _typed(value: Any, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(value)
    return value

"""The record of one folder, .gpufit/record.json. Every later gpufit must read this format.

The fields of the entries are the keys on disk. Paths are absolute in memory, and relative to the
folder on disk.
"""

import json
import os
import re
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from gpufit.core.errors import GpufitError
from gpufit.output.storage.atomic import Write
from gpufit.output.storage.files import AccessError, read, shown

VERSION = 1
DAMAGE = (ValueError, KeyError, TypeError, RecursionError)  # what parsing a damaged file raises
_MOST_BYTES = 2**26  # well over 100,000 entries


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
    world_size: int | None = field(default=None, compare=False)
    global_batch: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ApplyEntry:
    """`apply` replaced `config`, and `restore` has not undone it."""

    config: Path
    before_sha256: str
    after_sha256: str
    backup: str | None  # a name beside the config
    started_here: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        backup_path(self.config, self.backup)


@dataclass
class Record:
    """Both lists run from oldest to newest."""

    folder: Path
    copies: list[CopyEntry] = field(default_factory=list)
    applies: list[ApplyEntry] = field(default_factory=list)
    links: dict[Path, str] = field(default_factory=dict)  # see checks.trust_link
    damaged: bool = False

    @property
    def path(self) -> Path:
        return own_file(self.folder, "record.json")

    def applies_to(self, config: Path) -> list[ApplyEntry]:
        return [entry for entry in self.applies if entry.config == config]

    def forget_applies(self, config: Path, keep: int) -> bool:
        """Drop all but the config's first `keep` applies, and return whether there were more."""
        dropped = [i for i, entry in enumerate(self.applies) if entry.config == config][keep:]
        self.applies = [entry for i, entry in enumerate(self.applies) if i not in dropped]
        return bool(dropped)

    def as_write(self, optional: bool = False) -> Write:
        data = {"version": VERSION, "copies": self.copies, "applies": self.applies}
        if self.links:
            data["links"] = self.links
        text = json.dumps(_to_json(data, self.folder), indent=2)
        return Write(self.path, f"{text}\n".encode(), optional=optional)

    def missing(self, message: str, hint: str, file: Path | None = None) -> GpufitError:
        """Return the error for an entry that is not here, or for the damage that explains it."""
        if not self.damaged:
            return GpufitError(message, hint, file=file and shown(file))
        return GpufitError(
            "this record is damaged",
            "`gpufit optimize` sets it aside and starts a new one. "
            "Each .backup file is a plain copy that you can put back by hand.",
            file=shown(self.path),
        )


def own_file(folder: Path, name: str) -> Path:
    return folder / ".gpufit" / name


def backup_path(config: Path, name: str | None) -> Path | None:
    """Return the backup of this name. Backups get deleted, so no other name may pass for one."""
    if name is not None and not re.fullmatch(re.escape(config.name) + r"\.backup(\.\d+)?", name):
        raise ValueError(name)
    return config.with_name(name) if name else None


def best_entry(entries: list[CopyEntry], copy_sha256: str | None) -> CopyEntry:
    """Return the newest entry that accounts for the copy's content, or else the newest."""
    return ([entry for entry in entries if entry.copy_sha256 == copy_sha256] or entries)[-1]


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
        if (version := from_json(int, data["version"], folder)) > VERSION:
            raise GpufitError(
                f"this record has format version {version}; this gpufit reads version {VERSION}",
                "A newer gpufit wrote it. Upgrade gpufit.",
                file=shown(record.path),
            )
        record.copies = from_json(list[CopyEntry], data["copies"], folder)
        record.applies = from_json(list[ApplyEntry], data["applies"], folder)
        record.links = from_json(dict[Path, str], data.get("links", {}), folder)
    except DAMAGE:
        return Record(folder, damaged=True)
    return record


def from_json(kind: Any, value: Any, folder: Path) -> Any:
    """Return `value` as the type `kind`, or raise one of DAMAGE."""
    if kind is Path and isinstance(value, str) and b"\0" not in os.fsencode(value):
        return Path(os.path.normpath(folder / value))
    if isinstance(value, list) and get_origin(kind) is list:
        return [from_json(get_args(kind)[0], item, folder) for item in value]
    if isinstance(value, dict) and get_origin(kind) is dict:
        return {from_json(Path, k, folder): from_json(str, v, folder) for k, v in value.items()}
    if isinstance(value, dict) and isinstance(kind, type) and is_dataclass(kind):
        given = [each for each in fields(kind) if each.name in value]
        return kind(**{each.name: from_json(each.type, value[each.name], folder) for each in given})
    if not isinstance(value, kind):
        raise TypeError(value)
    return value


def _to_json(value: Any, folder: Path) -> Any:
    if is_dataclass(value):  # without the optional fields that are unset
        optional = [each.name for each in fields(value) if each.default is None]
        value = {k: v for k, v in vars(value).items() if v is not None or k not in optional}
    if isinstance(value, dict):
        return {_to_json(k, folder): _to_json(v, folder) for k, v in value.items()}
    if isinstance(value, list):
        return [_to_json(item, folder) for item in value]
    if isinstance(value, Path):
        same_drive = value.drive.lower() == folder.drive.lower()  # else no relative path exists
        return (Path(os.path.relpath(value, folder)) if same_drive else value).as_posix()
    return value

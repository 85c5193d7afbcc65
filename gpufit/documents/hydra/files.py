"""The config files on Hydra's search path, each read once."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.documents.encoding import decode
from gpufit.documents.hydra.entries import Entry, read_entries
from gpufit.documents.reading import read_limited
from gpufit.documents.text import line_number
from gpufit.documents.tree import Node
from gpufit.documents.values import KeyPath

# The header ends at the first line that is neither blank nor of the form `# @name value`.
_HEADER = re.compile(r"(?:\s*#[ \t]*@[^\r\n]*)*")
_PACKAGE = re.compile(r"#[ \t]*@package +(\S+)")
# OmegaConf takes these for numbers, although YAML 1.1 does not.
_EXPONENT = re.compile(r"[-+]?\d+(_\d+)*(\.[\d_]*)?[eE][-+]?\d+", re.A)


@dataclass(frozen=True, eq=False)
class ConfigFile:
    path: Path
    text: str
    root: Node

    @cached_property
    def header(self) -> str | None:
        """What `# @package` says."""
        header = _HEADER.match(self.text)
        packages: list[str] = _PACKAGE.findall(header[0]) if header else []
        return packages[-1] if packages else None

    @cached_property
    def content(self) -> Any:
        """The values, without the `defaults` list."""
        content = self._value(self.root)
        if isinstance(content, dict):
            content.pop("defaults", None)
        return content

    @cached_property
    def entries(self) -> list[Entry]:
        listed = self.root.children.get("defaults")
        entries = read_entries(listed.node.value) if listed else []
        if entries is None:
            raise self.error(
                "this is not a defaults list that Hydra takes",
                "Write each entry as '- name' or '- group: option'.",
            )
        return entries

    def line(self, key: KeyPath) -> int | None:
        entry = self.root.find(key)
        return line_number(self.text, entry.start) if entry else None

    def error(self, message: str, hint: str) -> GpufitError:
        """Returns an error that points at the `defaults` list."""
        return GpufitError(message, hint, file=self.path, line=self.line(("defaults",)))

    def _value(self, node: Node) -> Any:
        node = node.target or node
        if isinstance(node.value, dict):
            return {key: self._value(entry.node) for key, entry in node.children.items()}
        if isinstance(node.value, list):
            return [self._value(entry.node) for entry in node.children.values()]
        is_exponent = not node.tag and _EXPONENT.fullmatch(self.text, node.start, node.end)
        return float(str(node.value).replace("_", "")) if is_exponent else node.value


@dataclass(frozen=True)
class Repository:
    folders: tuple[Path, ...]
    legacy: bool = True  # whether `version_base` is below 1.2
    unsaved: ConfigFile | None = None  # takes the place of the file at its path
    cache: dict[Path, ConfigFile | None] = field(default_factory=dict, compare=False, repr=False)

    def find(self, config: str) -> ConfigFile | None:
        suffixes = (".yaml", ".yml") if self.legacy else (".yaml",)
        name = config if config.endswith(suffixes) else f"{config}.yaml"
        paths = (Path(os.path.normpath(f"{folder}/{name}")) for folder in self.folders)
        return next(filter(None, map(self.read, paths)), None)

    def read(self, path: Path) -> ConfigFile | None:
        if self.unsaved and os.path.abspath(path) == os.path.abspath(self.unsaved.path):  # noqa: PTH100
            return self.unsaved
        if path not in self.cache:
            self.cache[path] = _read(path) if os.path.isfile(path) else None  # noqa: PTH113
        return self.cache[path]

    def has_group(self, group: str) -> bool:
        return any(os.path.isdir(folder / group) for folder in self.folders)  # noqa: PTH112

    def options(self, group: str) -> list[str]:
        paths = (path for folder in self.folders for path in (folder / group).glob("*.yaml"))
        return sorted({path.stem for path in paths})

    def searching(self, places: Iterable[object]) -> Repository:
        """Returns the repository with those places of `hydra.searchpath` that can be found."""
        near = self.folders[0] if self.folders else Path()
        found = (find_folder(str(place), near) for place in places)
        return replace(self, folders=(*self.folders, *filter(None, found)))


def find_folder(place: str, near: Path) -> Path | None:
    """Returns the folder of a `file://` or `pkg://` path: from here, or else from above `near`."""
    name = place.removeprefix("file://")
    if place.startswith("pkg://"):
        name = place.removeprefix("pkg://").replace(".", "/")
    starts = (Path(), near, *near.resolve().parents)
    return next((start / name for start in starts if os.path.isdir(start / name)), None)  # noqa: PTH112


def _read(path: Path) -> ConfigFile:
    from gpufit.documents.yaml_reader import read_documents  # slow to import

    try:
        text = decode(read_limited(path))
        documents, _ = read_documents(text)
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        hint = "Check the file's permissions."
        raise GpufitError(f"the file cannot be read: {cause}", hint, file=path) from None
    except GpufitError as error:
        error.file = path
        raise
    roots = [node for node in documents if node.value is not None] or [Node(0, 0, {})]
    if len(roots) > 1 or not isinstance(roots[0].value, dict | list):
        hint = "Keep one mapping or one list in it."
        raise GpufitError("the file is not a config that Hydra takes", hint, file=path)
    return ConfigFile(path, text, roots[0])

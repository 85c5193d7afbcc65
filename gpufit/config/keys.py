"""Where a file states each setting, and where it could."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpufit.config.config import Config, Key
from gpufit.config.hints import key_path
from gpufit.documents import Computed, KeyPath, dotted


@dataclass(frozen=True)
class Place:
    """One row of a dialect's table of keys."""

    spellings: Sequence[Key] = ()  # the one that wins comes first
    new: Key | None = None  # added where the file has none: only a key that the framework reads
    default: Any = None


Table = Mapping[str, Place]


def existing(*spellings: Key, default: Any = None) -> Place:
    """Returns the place of a setting that is changed only where the file already has it."""
    return Place(spellings, None, default)


def addable(key: Key, default: Any = None) -> Place:
    """Returns the place of a setting whose key may be added to a file."""
    return Place([key], key, default)


@dataclass(frozen=True)
class Keys:
    """A table of keys, looked up in one config."""

    config: Config
    table: Table
    stated: Mapping[str, KeyPath]
    read_only: frozenset[str] = frozenset()

    @classmethod
    def find(cls, config: Config, table: Table) -> Keys:
        found = {setting: config.first(*place.spellings) for setting, place in table.items()}
        named = {setting: config.origin(key) for setting, key in config.hints.keys.items()}
        return cls(config, table, {name: key for name, key in (found | named).items() if key})

    def without(self, setting: str) -> Keys:
        """Returns these keys as if the framework had no such setting."""
        stated = {name: key for name, key in self.stated.items() if name != setting}
        return replace(self, table={**self.table, setting: Place()}, stated=stated)

    def of(self, setting: str) -> KeyPath | None:
        """Returns the key under which the file states a setting."""
        return self.stated.get(setting)

    def slot(self, setting: str) -> KeyPath | None:
        """Returns the key under which a setting can be written.

        An expression stays as it is, unless it is code whose result --set gives.
        """
        key, config = self._stated_or_new(setting), self.config
        is_settled = isinstance(config.get(key), Computed) and setting in config.hints.facts
        if setting in self.read_only or (config.is_deferred(key) and not is_settled):
            return None
        return key if key and config.can_write(key) else None

    def name(self, setting: str) -> str:
        """Returns the name by which the user knows a setting."""
        key = self._stated_or_new(setting)
        return dotted(self.config.home(key)[1]) if key else setting

    def default(self, setting: str) -> Any:
        return self.table.get(setting, Place()).default

    def count(self, setting: str) -> int | None:
        """Returns the number from the file, else from --set, else the default."""
        key, given = self.of(setting), self.config.hints.facts.get(setting)
        if self.config.is_deferred(key):
            return given
        return self.config.count(key) or given or self.default(setting)

    def overruled(self) -> list[str]:
        """Returns a warning for each batch that a later one beats, and each --set that loses."""
        config = self.config
        batches = dict.fromkeys(self.of(name) for name in ("micro_batch", "global_batch"))
        written_twice = [
            f"{dotted(key)} is written twice in {document.path.name}, on lines {earlier} and "
            f"{document.line(key)}. The later one counts: remove the other."
            for document, key in map(config.home, filter(None, batches))
            if (earlier := document.overridden_line(key))
        ]
        return written_twice + [
            f"--set {name} is not used, as the file sets {self.name(name)}."
            for name, given in config.hints.facts.items()
            if name not in ("model", "seq_len")  # `Settings.length_warnings` has the length
            and not config.is_deferred(self.of(name))
            and config.get(self.of(name), given) != given
        ]

    def _stated_or_new(self, setting: str) -> KeyPath | None:
        new = self.table.get(setting, Place()).new
        return self.of(setting) or (key_path(new) if new else None)

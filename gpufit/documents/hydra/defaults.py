"""Expand `defaults` lists into the files that Hydra merges, in the order that it merges them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from gpufit.documents.hydra.entries import SELF, UNSET, Choice, Entry
from gpufit.documents.hydra.files import ConfigFile, Repository
from gpufit.documents.values import KeyPath

MAX_ENTRIES = 2_000
MAX_NESTING = 50

_INTERPOLATION = re.compile(r"\$\{\s*([^${}]*?)\s*\}")


@dataclass(frozen=True, eq=False)
class Layer:
    """One file's values and where they go. Without a file, it is a config that was not found."""

    name: str
    package: KeyPath
    file: ConfigFile | None

    def inner(self, key: KeyPath) -> KeyPath | None:
        """Returns the key as the file writes it, or None if it is outside the package."""
        depth = len(self.package)
        return key[depth:] if key[:depth] == self.package else None


@dataclass
class Choices:
    """What the command line and the `override` entries say about groups, by `Entry.key`."""

    options: dict[str, Choice] = field(default_factory=dict)
    appended: list[Entry] = field(default_factory=list)
    deleted: dict[str, Choice] = field(default_factory=dict)  # None deletes any option


class Expander:
    """Lists are walked from their ends, so that an override is known before what it overrides."""

    def __init__(self, repository: Repository, choices: Choices) -> None:
        self.repository = repository
        self.choices = replace(choices, options=dict(choices.options))
        self.chosen: dict[str, Choice] = {}
        self.groups: dict[str, Entry] = {}  # all that a list names, with or without an option
        self.interpolated: set[str] = set()  # the keys whose options name other files
        self._used: set[str] = set()
        self._open: list[ConfigFile] = []
        self._entries = 0

    def layers(self, primary: str | None) -> list[Layer]:
        if primary is None or not self.repository.find(primary):
            absent = [Layer(primary, (), None)] if primary else []
            return absent + self._of_list(self.choices.appended, None, "", "")
        return self._of_entry(Entry(primary), self.choices.appended)

    @property
    def unused(self) -> dict[str, Choice]:
        """The overrides and deletions that matched no entry."""
        asked = self.choices.options | self.choices.deleted
        return {key: option for key, option in asked.items() if key not in self._used}

    def _of_entry(self, entry: Entry, appended: list[Entry] | None = None) -> list[Layer]:
        if entry.is_group and not self._is_kept(entry):
            return []
        file = self.repository.find(entry.config)
        package = entry.final_package(file.header if file else None, self.repository.legacy)
        layer = Layer(entry.config, tuple(package.split(".")) if package else (), file)
        if file is None:
            is_open = entry.option == UNSET or "${" in entry.config
            return [] if entry.optional and not is_open else [layer]
        self._check_limits(file)
        self._open.append(file)
        entries = [*_with_self(file), *(appended or [])]
        layers = self._of_list(entries, layer, entry.group, package)
        self._open.pop()
        return layers

    def _of_list(
        self, listed: list[Entry], own: Layer | None, base: str, package: str
    ) -> list[Layer]:
        entries = [entry.listed_in(base, package) for entry in listed]
        for entry in entries:
            if entry.overrides and not entry.is_for_hydra:
                self.choices.options.setdefault(entry.key, entry.option)
        parts: list[list[Layer] | Entry] = []
        for entry in reversed(entries):
            if entry.is_self:
                parts.append([own] if own else [])
            elif not entry.overrides and not entry.is_for_hydra:
                for one in reversed(self._overridden(entry).each_option()):
                    parts.append(one if "${" in one.config else self._of_entry(one))
        # An interpolation waits until the other entries have made their choices.
        resolved = [self._resolved(p, entries) if isinstance(p, Entry) else p for p in parts]
        expanded = [self._of_entry(p) if isinstance(p, Entry) else p for p in resolved]
        return [layer for layers in reversed(expanded) for layer in layers]

    def _overridden(self, entry: Entry) -> Entry:
        if not entry.is_group:
            return entry
        self.groups.setdefault(entry.group, entry)
        if entry.key not in self.choices.options:
            return entry
        self._used.add(entry.key)
        return replace(entry, option=self.choices.options[entry.key])

    def _is_kept(self, entry: Entry) -> bool:
        """Records the group's option, and returns whether there is one to load."""
        key, deleted = entry.key, self.choices.deleted
        if key in deleted and deleted[key] in (None, entry.option):
            self._used.add(key)
            return False
        if key in self.chosen and self._open and not self._may_repeat(entry):
            raise self._open[-1].error(
                f"the defaults lists choose an option for {key} twice",
                f"Write the later choice as 'override {key}: ...'.",
            )
        self.chosen[key] = entry.option
        return entry.option is not None

    def _may_repeat(self, entry: Entry) -> bool:
        """Hydra lets the same choice come twice, unless it is of a file with no list of its own."""
        file = self.repository.find(entry.config)
        return self.chosen[entry.key] == entry.option and (not file or bool(file.entries))

    def _resolved(self, entry: Entry, siblings: list[Entry]) -> Entry:
        """What cannot be resolved, such as `${oc.env:MODEL}`, stays, and so names no file."""
        known = self.chosen | {
            f"defaults.{index}.{sibling.key}": self.chosen[sibling.key]
            for index, sibling in enumerate(siblings)
            if sibling.key in self.chosen
        }

        def option_for(found: re.Match[str]) -> str:
            self.interpolated.add(found[1])
            return str(known.get(found[1], found[0]))

        if entry.is_group:
            return replace(entry, option=_INTERPOLATION.sub(option_for, str(entry.option)))
        return replace(entry, path=_INTERPOLATION.sub(option_for, entry.path))

    def _check_limits(self, file: ConfigFile) -> None:
        self._entries += 1 + sum(len(entry.each_option()) for entry in file.entries)
        hint = "Look for files that list each other."
        if len(self._open) >= MAX_NESTING or self._open.count(file) > 1:
            raise file.error("the defaults lists lead back to this file, or nest too deeply", hint)
        if self._entries > MAX_ENTRIES:
            raise file.error(f"the defaults lists expand to over {MAX_ENTRIES:,} entries", hint)


def _with_self(file: ConfigFile) -> list[Entry]:
    selves = sum(entry.is_self for entry in file.entries)
    if selves > 1:
        raise file.error("the defaults list has _self_ twice", "Remove one of them.")
    return file.entries if selves else [*file.entries, Entry(SELF)]

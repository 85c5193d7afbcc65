"""One entry of a `defaults` list: the file that it names, and the package that this goes into."""

from __future__ import annotations

from dataclasses import dataclass, replace

Choice = str | list[str] | None

SELF = "_self_"
GLOBAL = "_global_"
UNSET = "???"


@dataclass(frozen=True)
class Entry:
    """`model: small` is an option of a group. `model/small` names one config and has no option."""

    path: str  # of the group, or else of the config
    is_group: bool = False
    option: Choice = None
    package: str | None = None
    optional: bool = False
    overrides: bool = False
    base: str = ""  # the group of the file that lists it
    parent_package: str = ""

    @property
    def is_self(self) -> bool:
        return self.path == SELF

    @property
    def group(self) -> str:
        """The group's path from the root of the tree."""
        return self._from_root(self._written_group)

    @property
    def config(self) -> str:
        """The config's path from the root of the tree."""
        return f"{self.group}/{self.option}" if self.is_group else self._from_root(self.path)

    @property
    def key(self) -> str:
        """The name by which an override chooses another option, such as `model@teacher`."""
        package = self.final_package()
        is_usual = package == self.group.replace("/", ".")
        return self.group if is_usual else f"{self.group}@{package or GLOBAL}"

    @property
    def is_for_hydra(self) -> bool:
        """Whether it sets up Hydra's own launcher, sweeper or logging."""
        return self.group.startswith("hydra/")

    def listed_in(self, base: str, parent_package: str) -> Entry:
        entry = replace(self, base=base, parent_package=parent_package)
        if not self.package or "_group_" not in self.package:
            return entry
        package = self.package.replace("_group_", entry.group.replace("/", "."))
        return replace(entry, package=f"{GLOBAL}.{package}")

    def final_package(self, header: str | None = None, legacy: bool = True) -> str:
        """`header` is the file's own `@package`. Only `legacy` fills in `_group_` and `_name_`."""
        package = self._written_group.removeprefix("/").replace("/", ".")
        if self.package is not None:
            package = "" if self.package == "_here_" else self.package
        elif header is not None and not (legacy and header == "_group_"):
            group = self.group.replace("/", ".") if legacy else "_group_"
            package = f"{GLOBAL}.{header.replace('_group_', group)}"
        name = self.option if self.is_group else self.path.rpartition("/")[2]
        if legacy and isinstance(name, str):
            package = package.replace("_name_", name)
        whole = ".".join(filter(None, [self.parent_package, package]))
        return whole.rpartition(GLOBAL)[2][1:] if GLOBAL in whole else whole

    def each_option(self) -> list[Entry]:
        """Returns an entry for each of a list of options, and else this entry."""
        if not isinstance(self.option, list):
            return [self]
        return [
            replace(self, path=f"{self.path}/{option}", is_group=False, option=None)
            for option in self.option
        ]

    @property
    def _written_group(self) -> str:
        return self.path if self.is_group else self.path.rpartition("/")[0]

    def _from_root(self, path: str) -> str:
        if self.path.startswith("/"):
            return path[1:]
        return "/".join(filter(None, [self.base, path]))


def read_entries(defaults: object) -> list[Entry] | None:
    """Returns the entries of a `defaults` value, or None if it is no list that Hydra would take."""
    if not isinstance(defaults, list):
        return None
    entries = [entry for item in defaults if (entry := _entry(item))]
    return entries if len(entries) == len(defaults) else None


def _entry(item: object) -> Entry | None:
    if isinstance(item, str):
        path, at, package = item.partition("@")
        return Entry(path, package=package if at else None)
    if not isinstance(item, dict):
        return None
    pairs = {key: option for key, option in item.items() if key != "optional" or len(item) == 1}
    if len(pairs) != 1:
        return None
    ((key, option),) = pairs.items()
    written, at, package = key.partition("@")
    *keywords, group = written.split(" ")
    names = option if isinstance(option, list) else [] if option is None else [option]
    if not group or not all(isinstance(name, str) for name in names):
        return None
    return Entry(
        group,
        is_group=True,
        option=option,
        package=package if at else None,
        optional="optional" in keywords or item.get("optional") is True,
        overrides="override" in keywords,
    )

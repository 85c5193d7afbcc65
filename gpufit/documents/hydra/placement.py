"""Work out the part that a file plays in its tree, from the files around it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.documents.hydra.app import App
from gpufit.documents.hydra.defaults import Choices, Layer
from gpufit.documents.hydra.entries import GLOBAL, Entry
from gpufit.documents.hydra.files import ConfigFile, Repository

_MOST_LEVELS = 4
_MOST_FILES = 100  # that are looked at in one folder
_LARGEST_PRIMARY_BYTES = 2**17
_HAS_DEFAULTS = re.compile(rb"^(\xef\xbb\xbf)?defaults *:", re.M)
_NOT_FOR_TRAINING = re.compile(r"eval|test|predict|infer|sampl|generat|export", re.I)


@dataclass(frozen=True)
class Placement:
    """How Hydra is told to use a file: as the primary config, or as an option of a group."""

    app: App
    choices: Choices = field(default_factory=Choices)
    is_whole: bool = False  # whether the result is all that the program gets

    @property
    def group(self) -> str | None:
        """The group that the file is an option of, if it is no primary config."""
        appended = (entry.path for entry in self.choices.appended)
        return next(iter([*self.choices.options, *appended]), None)

    def with_file(self, file: ConfigFile) -> Placement:
        repository = replace(self.app.repository, unsaved=file)
        return replace(self, app=replace(self.app, repository=repository))

    def layers(self) -> list[Layer]:
        """An `override` that finds no entry, as without the primary config, counts as missing."""
        expander = self.app.expander(self.choices)
        layers = expander.layers(self.app.primary)
        unmatched = [
            entry.config
            for key, option in expander.unused.items()
            for entry in Entry(key.partition("@")[0], True, option).each_option()
            if option is not None
        ]
        return [*(Layer(name, (), None) for name in unmatched), *layers]

    def uses_own_name(self) -> bool:
        """Whether the file's name picks other files, as in `- optional local: ${experiment}`."""
        expander = self.app.expander(self.choices)
        expander.layers(self.app.primary)
        return self.group in expander.interpolated


@dataclass(frozen=True)
class _Root:
    """A folder above the file, which may be the top of its tree."""

    repository: Repository
    steps: tuple[str, ...]  # from there to the file

    def options(self) -> Iterator[Entry]:
        """Yields each way to name the file, such as `model=vit/small` and `model/vit=small`."""
        for depth in range(1, len(self.steps)):
            yield Entry("/".join(self.steps[:depth]), True, "/".join(self.steps[depth:]))

    def as_fragment(self, option: Entry) -> Placement:
        return Placement(App(self.repository, None), Choices(appended=[option]))

    def primaries(self) -> dict[App, dict[str, Entry]]:
        """Returns the configs in this folder that compose others, each with its groups."""
        found = {}
        for path in sorted(self.repository.folders[0].glob("*.yaml"))[:_MOST_FILES]:
            with suppress(GpufitError, OSError):
                if _may_be_primary(path):
                    app = App(self.repository, path.name)
                    expander = app.expander(Choices())
                    layers = expander.layers(path.name)
                    has_others = sum(bool(layer.file) for layer in layers) > 1
                    if has_others or any(map(self.repository.has_group, expander.groups)):
                        found[app] = expander.groups
        return found


def place(file: ConfigFile) -> Placement:
    """Returns the file's place. Where that is in doubt, the file is taken as a fragment."""
    repository = Repository((file.path.parent,), unsaved=file)
    alone = Placement(App(repository, file.path.name))
    roots = list(_roots(repository, file.path))
    trees = [(root, primaries) for root in roots if (primaries := root.primaries())]
    is_global = file.header == GLOBAL
    for root, primaries in trees:
        for option in root.options():
            if apps := [app for app, groups in primaries.items() if option.path in groups]:
                # A group that only other groups list holds parts of experiments, not whole ones.
                apps = [app for app in apps if is_global and not primaries[app][option.path].base]
                whole = _in_app(apps, Choices({option.path: option.option}))
                return whole or root.as_fragment(option)
    fragments = [root.as_fragment(option) for root in roots for option in root.options()]
    if _gaps(alone) == inf:  # a place that only hides the broken file is no better
        fragments = [fragment for fragment in fragments if not _gaps(fragment)]
    best = min([alone, *fragments], key=_gaps)
    if best is alone and (not trees or any(entry.is_group for entry in file.entries)):
        return replace(alone, is_whole=bool(file.entries) or not is_global)
    if trees and is_global:
        root, primaries = trees[0]
        option = min(root.options(), key=lambda option: _gaps(root.as_fragment(option)))
        return _in_app(list(primaries), Choices(appended=[option])) or best
    return best


def _roots(repository: Repository, path: Path) -> Iterator[_Root]:
    """Yields the folders above the file's own, up to the top of its git repository."""
    names = Path(os.path.abspath(path)).parts[1:]  # noqa: PTH100
    names = (*names[:-1], names[-1].removesuffix(".yaml"))
    folder = path.parent
    for depth in range(2, min(len(names), _MOST_LEVELS + 1) + 1):
        if os.path.exists(folder / ".git"):  # noqa: PTH110
            return
        folder = Path(os.path.normpath(folder / ".."))
        yield _Root(replace(repository, folders=(folder,)), names[-depth:])


def _may_be_primary(path: Path) -> bool:
    is_a_copy = path.stem.endswith("_optimized")
    if is_a_copy or not path.is_file() or path.stat().st_size > _LARGEST_PRIMARY_BYTES:
        return False
    return bool(_HAS_DEFAULTS.search(path.read_bytes()))


def _in_app(apps: list[App], choices: Choices) -> Placement | None:
    """Returns the file's place in the one app that is for training and can take it."""
    for_training = [app for app in apps if not _NOT_FOR_TRAINING.search(str(app.primary))]
    placements = [Placement(app, choices, is_whole=True) for app in for_training or apps]
    possible = [placement for placement in placements if _gaps(placement) < inf]
    return possible[0] if len(possible) == 1 else None


def _gaps(placement: Placement) -> float:
    """Returns how many configs are not found, or infinity if the file cannot be in that place."""
    try:
        files = [layer.file for layer in placement.layers()]
    except GpufitError:
        return inf
    return files.count(None) if placement.app.repository.unsaved in files else inf

"""A primary config and its search path, composed with the overrides of a command line."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gpufit.core.errors import GpufitError
from gpufit.documents.hydra.composition import Composition, merge_layers
from gpufit.documents.hydra.defaults import Choices, Expander, Layer
from gpufit.documents.hydra.entries import UNSET, Choice, Entry
from gpufit.documents.hydra.files import Repository
from gpufit.documents.hydra.grammar import Override, parse_override
from gpufit.documents.hydra.merging import value_at
from gpufit.documents.hydra.overrides import apply_override
from gpufit.documents.values import Computed, KeyPath

_MOST_OPTIONS_NAMED = 8


@dataclass(frozen=True)
class App:
    repository: Repository
    primary: str | None  # as --config-name gives it
    registers_configs: bool = False  # whether its code may add configs that are in no file

    def compose(self, overrides: Sequence[str]) -> Composition:
        """Returns the config that the app gets. Raises where Hydra would refuse the overrides."""
        parsed = [parse_override(word) for word in overrides]
        expander, layers, values = self._expand(parsed)
        self._check_choices(expander, layers, parsed)
        merger = merge_layers(layers)
        is_complete = all(layer.file for layer in layers)
        keys: dict[KeyPath, int] = {}
        for index in values:
            keys[apply_override(merger, parsed[index], is_complete)] = index
        overridden = {key: parsed[index].value for key, index in keys.items()}
        return Composition(merger.data, layers, keys, overridden)

    def expander(self, choices: Choices, overrides: Sequence[Override] = ()) -> Expander:
        """Returns an Expander that also looks in the folders of `hydra.searchpath`."""
        file = self.repository.find(self.primary) if self.primary else None
        given = [override.value for override in overrides if override.name == "hydra.searchpath"]
        places = given[0] if given else file and value_at(file.content, ("hydra", "searchpath"))
        repository = self.repository.searching(places if isinstance(places, list) else [])
        return Expander(repository, choices)

    def _expand(
        self, overrides: list[Override], unseen_groups: Collection[str] = ()
    ) -> tuple[Expander, list[Layer], list[int]]:
        """Also returns the indices of the overrides that are of values, and not of groups."""
        repository = self.expander(Choices(), overrides).repository
        choices, values = Choices(), []
        for index, override in enumerate(overrides):
            is_group = override.name in unseen_groups or repository.has_group(override.name)
            if is_group and not isinstance(override.value, dict):
                _choose(choices, override)
            elif not override.name.startswith("hydra/"):
                values.append(index)
        expander = Expander(repository, choices)
        layers = expander.layers(self.primary)
        # A group that code registers has no folder, and shows only as a config that is not found.
        unseen = {layer.name.rpartition("/")[0] for layer in layers if not layer.file}
        named = unseen.intersection(expander.groups, (overrides[index].name for index in values))
        if named - set(unseen_groups):
            return self._expand(overrides, named.union(unseen_groups))
        return expander, layers, values

    def _check_choices(
        self, expander: Expander, layers: list[Layer], overrides: list[Override]
    ) -> None:
        missing = {layer.name for layer in layers if not layer.file}
        for key, option in expander.chosen.items():
            if option == UNSET:
                hint = _options_hint(expander.repository, key)
                raise GpufitError(f"Hydra needs an option for the config group {key}", hint)
        for override in overrides:
            is_typo = missing == {f"{override.name}/{override.value}"} and not (
                self.registers_configs or isinstance(override.value, Computed)
            )
            if is_typo and expander.repository.has_group(override.name):
                message = f"the config group {override.name} has no option {override.value}"
                raise GpufitError(message, _options_hint(expander.repository, override.name))
        if expander.unused and not missing:
            key = next(iter(expander.unused))
            raise GpufitError(
                f"Hydra cannot override the config group {key}, as no defaults list has it",
                f"Check its spelling. To add the group, write +{key}=.",
            )


def _choose(choices: Choices, override: Override) -> None:
    name, package = override.name, override.package
    key = name if package is None else f"{name}@{package}"
    if name.startswith("hydra/"):
        return
    if override.sign == "~":
        choices.deleted[key] = None if override.value is None else _option_of(override)
    elif override.sign == "+":
        choices.appended.append(Entry(name, True, _option_of(override), package))
    elif override.sign == "++":
        message = f"Hydra does not take ++ before the config group {name}"
        raise GpufitError(message, f"Write {key}= or +{key}= instead.")
    else:
        choices.options[key] = _option_of(override)


def _option_of(override: Override) -> Choice:
    """A sweep or a shell value is kept as text, which names no file."""
    if isinstance(override.value, list):
        return [str(option) for option in override.value]
    if isinstance(override.value, str | Computed):
        return str(override.value)
    raise GpufitError(
        f"{override.name} is a config group, so Hydra expects the name of an option",
        f"Put the name in quotes that reach Hydra, or write ~{override.name} for none.",
    )


def _options_hint(repository: Repository, key: str) -> str:
    options = repository.options(key.partition("@")[0])
    if not options:
        return f"Add {key}=OPTION to the command."
    more = ", ..." if len(options) > _MOST_OPTIONS_NAMED else ""
    return f"Write {key}= with one of {', '.join(options[:_MOST_OPTIONS_NAMED])}{more}."

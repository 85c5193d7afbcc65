"""A YAML file read together with all that Hydra merges with it. Only its own text is edited."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.core.text import quoted
from gpufit.documents.editor import Editor
from gpufit.documents.hydra.composition import Composition, merge_layers
from gpufit.documents.hydra.defaults import Layer
from gpufit.documents.hydra.entries import GLOBAL, UNSET, read_entries
from gpufit.documents.hydra.files import ConfigFile
from gpufit.documents.hydra.grammar import spell_override_value
from gpufit.documents.hydra.merging import ABSENT, value_at
from gpufit.documents.hydra.ordering import self_index, with_self_later
from gpufit.documents.hydra.placement import Placement, place
from gpufit.documents.parsed import Interpreted, Parsed
from gpufit.documents.spelling import like_quoted
from gpufit.documents.values import REMOVE, KeyPath, differences, dotted, with_changes


def parse(editor: Editor, path: Path) -> Parsed:
    """Returns the composed file, or the editor itself if there is nothing to compose it with."""
    file = ConfigFile(path, editor.text, editor.root)
    if "defaults" in editor.data:
        is_hydras = read_entries(editor.data["defaults"]) is not None
        return Composed(editor, path, place(file)) if is_hydras else editor
    if file.header == GLOBAL and (placement := place(file)).is_whole:
        return Composed(editor, path, placement)
    return editor


class Composed(Interpreted):
    """Keys start at the file's own package, so they are spelled as the file spells them."""

    def __init__(
        self, editor: Editor, path: Path, placement: Placement, original: Composed | None = None
    ) -> None:
        file = ConfigFile(path, editor.text, editor.root)
        self.editor, self.text, self.path = editor, editor.text, path
        self.placement = placement.with_file(file)
        self.original = original  # of an edited text
        self.failure: GpufitError | None = None  # why the file had to be read alone
        try:
            self.composition, self.own = _composed(self.placement.layers(), file)
        except GpufitError as error:
            self.failure = error
            self.composition, self.own = _composed([Layer(path.stem, (), file)], file)
        self.data = value_at(self.composition.data, self.own.package)

    @property
    def is_whole(self) -> bool:
        """Whether `data` is all that the program gets, short of its command line."""
        is_complete = not (self.failure or self.composition.missing or self.own.package)
        return self.placement.is_whole and is_complete

    @property
    def has_moved_self(self) -> bool:
        return self_index(self.editor) != self_index((self.original or self).editor)

    def may_override(self, key: KeyPath) -> list[str]:
        """Returns the configs that were not found, and could take the key's value from it."""
        whole_key = self.own.package + key
        return [
            layer.name
            for layer in self._after(self.composition.source(whole_key))
            if not layer.file and (layer.inner(whole_key) is not None or _is_often_global(layer))
        ]

    def position(self, key: KeyPath) -> int | None:
        return None if self.inherited_from(key) else self.editor.position(key)

    def overridden_position(self, key: KeyPath) -> int | None:
        return self.editor.overridden_position(key)

    def inherited_from(self, key: KeyPath) -> tuple[Path, int | None] | None:
        key = self.own.package + key
        return None if self.composition.source(key) is self.own else self.composition.origin(key)

    def reparse(self, text: str) -> Composed:
        return Composed(self.editor.reparse(text), self.path, self.placement, self.original or self)

    @property
    def side_effects(self) -> object:
        """`_self_` may not pass a config that was not found: nobody knows what it would beat."""
        unseen = [layer.name for layer in self._after(self.own) if not layer.file]
        return unseen, self.failure is None

    def edited(self, changes: Mapping[KeyPath, object]) -> Interpreted:
        formed = {key: self._in_old_form(key, value) for key, value in changes.items()}
        try:
            return super().edited(formed)
        except GpufitError as error:
            raise self._out_of_reach(changes) or error from None

    def left_to_do(self, wanted: Mapping[str, Any]) -> dict[KeyPath, object]:
        """Hydra does not merge lists, so one that is inherited has to be written whole."""
        steps: dict[KeyPath, object] = {}
        for key, value in differences(self.data, wanted):
            outer = _up_to_a_list(key)
            is_whole = outer != key and (value is REMOVE or self.inherited_from(outer))
            steps |= {outer: value_at(wanted, outer)} if is_whole else {key: value}
        return steps

    def attempts(self, key: KeyPath, value: object) -> Iterator[str]:
        for depth in range(1, len(key)):
            if value_at(self.editor.data, key[:depth]) == UNSET:
                key, value = key[:depth], with_changes({}, {key[depth:]: value})
                break
        editor = self.editor.edited({key: value})
        yield editor.text
        yield from with_self_later(editor)

    def _after(self, layer: Layer | None) -> Sequence[Layer]:
        layers = self.composition.layers
        return layers[layers.index(layer) + 1 :] if layer else layers

    def _in_old_form(self, key: KeyPath, value: object) -> object:
        old = value_at(self.editor.data, key)
        is_text = isinstance(old, str) and isinstance(value_at(self.data, key), str)
        return like_quoted(old, value) if is_text else value

    def _out_of_reach(self, changes: Mapping[KeyPath, object]) -> GpufitError | None:
        """Returns the error for a change that only the command line can make."""
        for key, value in changes.items():
            source = self.composition.source(self.own.package + key)
            origin = self.inherited_from(key)
            if origin and (value is REMOVE or source in self._after(self.own)):
                words = " ".join(quoted(self._override(*change)) for change in changes.items())
                return GpufitError(
                    f"{dotted(key)} is set here, and no change to {self.path.name} alone can "
                    "override it",
                    f"Add this to your training command instead: {words}",
                    file=origin[0],
                    line=origin[1],
                )
        return None

    def _override(self, key: KeyPath, value: object) -> str:
        name = dotted(self.own.package + key)
        if value is REMOVE:
            return f"~{name}"
        sign = "+" if value_at(self.data, key) is ABSENT else ""
        return f"{sign}{name}={spell_override_value(value)}"


def _composed(layers: list[Layer], file: ConfigFile) -> tuple[Composition, Layer]:
    """Returns the merged layers, and the one that is the file's own."""
    data = merge_layers(layers).data
    own = next((layer for layer in layers if layer.file is file), None)
    if own is None or not isinstance(value_at(data, own.package), dict):
        raise file.error("Hydra would not use this file's values", "Check the defaults list.")
    return Composition(data, layers), own


def _up_to_a_list(key: KeyPath) -> KeyPath:
    return next((key[:depth] for depth, part in enumerate(key) if isinstance(part, int)), key)


def _is_often_global(layer: Layer) -> bool:
    """Files of these groups usually say `# @package _global_`, and so may set any key."""
    return layer.name.startswith(("exp", "task", "debug", "local", "mode/", "preset", "recipe"))

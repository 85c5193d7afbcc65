"""A composed config, and where each of its values comes from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.documents.hydra.defaults import Layer
from gpufit.documents.hydra.entries import UNSET
from gpufit.documents.hydra.merging import ABSENT, Merger, value_at
from gpufit.documents.values import KeyPath


@dataclass(frozen=True)
class Composition:
    data: dict[str, Any]
    layers: Sequence[Layer]
    # Each key that an override sets, adds or deletes, and the index of the last that does.
    keys: dict[KeyPath, int] = field(default_factory=dict)
    overridden: dict[KeyPath, object] = field(default_factory=dict)  # and the value that it gives

    @property
    def missing(self) -> list[str]:
        """The configs that are named but not found, such as those that code registers."""
        return list(dict.fromkeys(layer.name for layer in self.layers if not layer.file))

    def origin(self, key: KeyPath) -> tuple[Path, int | None] | None:
        """Returns the file and line that give a key its value, or None if no file does."""
        layer = self.source(key)
        if not layer or not layer.file or self._is_overridden(key):
            return None
        return layer.file.path, layer.file.line(layer.inner(key) or ())

    def source(self, key: KeyPath) -> Layer | None:
        """Returns the layer whose value wins. `???` wins only where no layer has a value."""
        if value_at(self.data, key) is ABSENT:
            return None
        written = [
            (layer, value_at(layer.file.content, inner))
            for layer in reversed(self.layers)
            if layer.file and (inner := layer.inner(key)) is not None
        ]
        present = [(layer, value) for layer, value in written if value is not ABSENT]
        return min(present, key=lambda pair: pair[1] == UNSET)[0] if present else None

    def _is_overridden(self, key: KeyPath) -> bool:
        return any(
            key[: len(changed)] == changed and value_at(value, key[len(changed) :]) is not ABSENT
            for changed, value in self.overridden.items()
        )


def merge_layers(layers: Sequence[Layer]) -> Merger:
    merger = Merger()
    for layer in layers:
        if layer.file:
            try:
                merger.merge(layer.file.content, layer.package)
            except GpufitError as error:
                error.file = layer.file.path
                raise
    return merger

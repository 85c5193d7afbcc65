"""The other files that a config names, and that have to stay in step with it."""

from __future__ import annotations

from dataclasses import dataclass

from gpufit.documents import Document, KeyPath


@dataclass(frozen=True)
class Link:
    """A file whose content takes the place of the key that names it."""

    key: KeyPath
    name: str  # as it is written there
    document: Document
    is_base: bool = False  # its settings lie under those of a command, and not below the key

    def inside(self, key: KeyPath) -> KeyPath:
        """The key within the linked file, or () if it is not below the link's own."""
        return key[len(self.key) :] if key[: len(self.key)] == self.key else ()

"""The limit on what a small file can stand for, through YAML aliases or references."""

from __future__ import annotations

from dataclasses import dataclass

from gpufit.documents.values import Tagged

MAX_VALUES = 1_000_000
MAX_CHARACTERS = 20_000_000


@dataclass
class Expansion:
    """A running count. Counting takes no longer than the count is large, so the limit bounds it."""

    values: int = 0
    characters: int = 0

    def add(self, value: object) -> None:
        self.values += 1
        if isinstance(value, dict):
            self.characters += sum(map(len, value))
            value = list(value.values())
        if isinstance(value, list):
            for item in value:
                self.add(item)
        elif isinstance(value, str | Tagged):
            self.characters += len(str(value))
        elif isinstance(value, int):
            self.characters += value.bit_length() // 3

    @property
    def excess(self) -> str | None:
        """The limit that has been passed, in words."""
        if self.values > MAX_VALUES:
            return f"more than {MAX_VALUES:,} values"
        return (
            f"more than {MAX_CHARACTERS:,} characters" if self.characters > MAX_CHARACTERS else None
        )

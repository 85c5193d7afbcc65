"""What a document needs of a format: its values, their places, and edits that are read back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.documents.program import Program
from gpufit.documents.text import line_number
from gpufit.documents.values import KeyPath, differences, dotted, with_changes


class Parsed(ABC):
    """A text and the settings in it."""

    text: str
    data: dict[str, Any]
    program: Program | None = None  # of a script or a command

    @abstractmethod
    def position(self, key: KeyPath) -> int | None:
        """Where in the text the key is written."""

    @abstractmethod
    def edited(self, changes: Mapping[KeyPath, object]) -> Parsed:
        """The text with these changes and no others, read again. Raises `refusal` if it cannot."""

    @property
    def code(self) -> str:
        """The part of the text that people read and write: of a notebook, its code cells."""
        return self.text

    @property
    def movable_text(self) -> str:
        """The text as it must be in another folder, to find the files that it inherits from."""
        return self.text

    def line(self, key: KeyPath) -> int | None:
        at = self.position(key)
        return None if at is None else line_number(self.text, at)

    def cell(self, key: KeyPath) -> int | None:
        """The number of the notebook's cell in which the key is written."""
        return None

    def overridden_position(self, key: KeyPath) -> int | None:
        """Where the key is also written, by what looks like a mistake."""
        return None

    def inherited_from(self, key: KeyPath) -> tuple[Path, int | None] | None:
        """The file and the line of a value that the text takes over from another file."""
        return None

    def can_write(self, key: KeyPath) -> bool:
        """Whether the text has a place for the key, in which the program would read it."""
        return True

    def refusal(self, key: KeyPath) -> GpufitError:
        return GpufitError(
            f"cannot change {dotted(key)} without disturbing the rest of the file",
            "Make this change by hand.",
            line=self.line(key),
        )


class Interpreted(Parsed):
    """A text whose values are worked out: by following variables, or by composing files.

    So an edit in one place may show in others. Each is tried, and kept if it changed nothing else.
    """

    @abstractmethod
    def reparse(self, text: str) -> Interpreted:
        """A changed text, read as this one was."""

    @abstractmethod
    def attempts(self, key: KeyPath, value: object) -> Iterator[str]:
        """Texts in which the key may be set, added or removed, the most natural one first."""

    @property
    def side_effects(self) -> object:
        """All that the text does with its values beyond `data`, which no edit may change."""
        return None

    def is_derived(self, key: KeyPath) -> bool:
        """Whether the value is worked out from others, so that it may follow their edits."""
        return False

    def left_to_do(self, wanted: Mapping[str, Any]) -> dict[KeyPath, object]:
        return dict(differences(self.data, wanted))

    def edited(self, changes: Mapping[KeyPath, object]) -> Interpreted:
        wanted, parsed = with_changes(self.data, changes), self
        while steps := parsed.left_to_do(wanted):
            key = min(steps, key=parsed.is_derived)
            for changed in parsed._read_attempts(key, steps[key]):
                is_nearer = changed.left_to_do(wanted).keys() <= steps.keys() - {key}
                if is_nearer and changed.side_effects == parsed.side_effects:
                    parsed = changed
                    break
            else:
                raise self.refusal(key)
        return parsed

    def _read_attempts(self, key: KeyPath, value: object) -> Iterator[Interpreted]:
        for text in self.attempts(key, value):
            try:
                changed = self.reparse(text)
            except GpufitError:
                continue
            yield changed

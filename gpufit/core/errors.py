"""The failures that gpufit expects. Anything else that escapes is a bug."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path


class GpufitError(Exception):
    """Bad input or usage: what is wrong, where, and what to do next."""

    exit_code = 2

    def __init__(
        self,
        message: str,
        hint: str | None = None,
        *,
        file: Path | None = None,
        line: int | None = None,
        choices: Sequence[Sequence[str]] = (),
    ) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.file = file
        self.line = line
        self.choices = [list(words) for words in choices]  # commands to run next

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{place}: {self.message}" if place else self.message


class SeveralRunsError(GpufitError):
    """A script has several commands that train."""


class SeveralBatchesError(GpufitError):
    """Several keys could each be the training batch."""

    keys: Sequence[Sequence[str | int]] = ()


class EstimateError(GpufitError):
    """The input is sound, but the GPU or the model could not be examined."""

    exit_code = 3


class TrialError(EstimateError):
    """A trial crashed or hung, which says nothing about memory."""

    trials: Sequence[object] = ()  # those that ran, this one last


class UnsupportedError(EstimateError):
    """The virtual GPU does not work with the program's torch, or on this platform."""


class WorkerError(EstimateError):
    """The tracing process was killed or hung, which says nothing about the config."""

"""What a dialect hands on: a run with its caveats, and the steps that would change it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from gpufit.config.source import Edits

Affects = Literal["speed", "numerics", "experiment"]


@dataclass
class Notes:
    assumptions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # What the trace leaves out or had to guess. Any of these makes the verdict unverified.
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Step:
    """One pull of a lever: the edits that belong together, the chief one first."""

    lever: str
    edits: Edits
    affects: Affects
    reason: str = ""  # a few words to show beside the edits
    warnings: tuple[str, ...] = ()
    opt_in: bool = False  # it needs --allow, although its lever is on by default


BATCH_NORM_REASON = "batch normalisation sees fewer samples"

"""The result of one trial."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from gpufit.core.doubts import Doubt
from gpufit.core.results import Outcome


@dataclass(frozen=True)
class Measurement:
    """Sizes are bytes, from the rank that needed most."""

    outcome: Outcome
    peak: int = 0
    reserved: int = 0
    # These place a line through the batch sizes where `peak` is flat.
    passes: int = 0  # the peak of the forward and backward passes alone
    early: int = 0  # the same until the first gradient, after which activations give way
    forward: int = 0  # what was alive when backward began
    fixed: int = 0  # what does not depend on the batch: weights and optimizer state
    seconds: tuple[float, ...] = ()  # for each step but the first
    doubts: tuple[Doubt, ...] = ()
    host_ran_out: bool = False  # an "oom" of main memory, which says nothing about the device
    spared: frozenset[Path] = frozenset()  # files of the user's that it tried to change
    created: frozenset[Path] = frozenset()  # files that it made outside its own folder
    problem: str = ""  # of a timeout or an error
    hint: str = ""

    @property
    def ok(self) -> bool:
        return self.outcome == "ok"

"""Judge configs against one target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.api.results import Estimate, Memory
from gpufit.devices import Target
from gpufit.dialects import read_config
from gpufit.dialects.base import Dialect
from gpufit.dialects.hints import Hints
from gpufit.dialects.reading import Notes
from gpufit.dialects.source import Source
from gpufit.documents import read_document
from gpufit.errors import EstimateError
from gpufit.memory import cache
from gpufit.memory.estimator import Estimator
from gpufit.memory.footprint import Footprint
from gpufit.memory.trace import Kernels, Request, Trace
from gpufit.memory.tracer import Tracer
from gpufit.models.lookup import find_model
from gpufit.units import MIB, to_mib

Progress = Callable[[str], None]


def open_config(path: str | Path, hints: Hints) -> Dialect:
    return read_config(Source(read_document(Path(path)), hints))


def with_model(config: Dialect, models_dir: Path | None) -> Dialect:
    """The config with its model's card, or with the reason why there is none."""
    if config.model is None:
        return config
    source = config.source
    try:
        card = find_model(config.model, source.document.path.parent, models_dir)
    except EstimateError as error:
        return type(config)(replace(source, card_error=error))
    return type(config)(replace(source, card=card))


@contextmanager
def tracing(progress: Progress | None) -> Iterator[Estimator]:
    """An estimator that asks the cache first, and starts a worker only if it must."""

    def take(request: Request) -> Trace:
        if cached := cache.load(request):
            return cached
        if progress:
            progress(f"Tracing {request}")
        trace = tracer.take(request)
        cache.store(request, trace)
        return trace

    with closing(Tracer()) as tracer:
        yield Estimator(take)


@dataclass(frozen=True)
class Assessor:
    target: Target
    estimator: Estimator

    def notes(self, config: Dialect) -> Notes:
        notes = Notes()
        config.describe(notes, self.target.capability)
        return notes

    def footprint(self, config: Dialect) -> Footprint:
        """Raises EstimateError if the config cannot be traced."""
        target = self.target
        run = config.describe(Notes(), target.capability)
        kernels = Kernels.of(target.capability, flash=target.flash)
        return self.estimator.footprint(run, kernels, target.context_bytes)

    def estimate(self, config: Dialect) -> Estimate:
        notes = Notes()
        try:
            run = config.describe(notes, self.target.capability)
            footprint = self.footprint(config)
        except EstimateError as error:
            return self.unverified(config, f"Not traced: {error.message}. {error.hint or ''}")
        repairs = self._repairs(config)
        fits = footprint.fits(self.target.budget_bytes)
        # A config that the GPU cannot start at all must not be called a fit.
        unsure = notes.doubts or (fits and repairs)
        return Estimate(
            config.source.document.path,
            self.target.label,
            "unverified" if unsure else "fits" if fits else "too_big",
            "stand-in" if run.stand_in else "traced",
            self.target.budget_bytes // MIB,
            _memory(footprint),
            [*self.target.assumptions, *notes.assumptions],
            [*notes.doubts, *repairs, *notes.warnings, *self.target.warnings],
        )

    def unverified(self, config: Dialect, reason: str) -> Estimate:
        return Estimate(
            config.source.document.path,
            self.target.label,
            "unverified",
            "rules",
            self.target.budget_bytes // MIB,
            None,
            list(self.target.assumptions),
            [reason.strip(), *self._repairs(config), *self.target.warnings],
        )

    def _repairs(self, config: Dialect) -> list[str]:
        steps = config.repairs(self.target.capability)
        return [f"The config cannot run as it is: {step.reason}." for step in steps]


def _memory(footprint: Footprint) -> Memory:
    required = to_mib(footprint.required_bytes)
    breakdown = {part: round(size / MIB) for part, size in footprint.breakdown().items()}
    breakdown["margin"] += required - sum(breakdown.values())  # what rounding left over
    return Memory(
        allocated_mib=round(footprint.allocated_bytes / MIB),
        reserved_mib=footprint.reserved_bytes // MIB,
        context_mib=breakdown["context"],
        required_mib=required,
        breakdown=breakdown,
    )

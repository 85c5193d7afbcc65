"""Judge configs against one target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from gpufit.api.results import Basis, Estimate, Memory, Verdict
from gpufit.config.dialect import Dialect
from gpufit.config.step import Notes
from gpufit.core.errors import EstimateError
from gpufit.core.redaction import redacted, secrets_in
from gpufit.core.run import Run
from gpufit.core.units import MIB, to_mib
from gpufit.core.versions import older_than
from gpufit.devices import Target
from gpufit.dialects.common.workload import workload_run
from gpufit.estimation import cache
from gpufit.estimation.estimator import Estimator
from gpufit.estimation.footprint import Footprint
from gpufit.estimation.trace import Kernels, Request, Trace
from gpufit.estimation.tracer import Tracer

Progress = Callable[[str], None]


_shared_tracer: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


@contextmanager
def one_worker() -> Iterator[Tracer]:
    """All commands within share a worker, and so pay for importing torch once."""
    if tracer := _shared_tracer.get():
        yield tracer
        return
    with closing(Tracer()) as tracer:
        token = _shared_tracer.set(tracer)
        try:
            yield tracer
        finally:
            _shared_tracer.reset(token)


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

    with one_worker() as tracer:
        yield Estimator(take, cache.StoredFigures)


@dataclass(frozen=True)
class Assessor:
    target: Target
    estimator: Estimator

    def describe(self, config: Dialect) -> tuple[Run, Notes]:
        notes, function = Notes(), config.source.hints.workload
        if function:
            return workload_run(config, function, notes), notes
        run = config.describe(notes, self.target.capability)
        if run.quantization and older_than("bitsandbytes", 0, 43, 2):
            run = replace(run, quantization=replace(run.quantization, holds_inputs=True))
        return run, notes

    def footprint(self, config: Dialect) -> Footprint:
        """Its figures raise EstimateError if the config cannot be traced."""
        return self.footprint_of(self.describe(config)[0])

    def footprint_of(self, run: Run) -> Footprint:
        target = self.target
        kernels = Kernels.of(target.capability, flash=target.flash)
        return self.estimator.footprint(run, kernels, target.context_bytes)

    def estimate(self, config: Dialect, instead: Run | None = None) -> Estimate:
        """`instead` is a run that stands for the config better than its own."""
        try:
            run, notes = self.describe(config)
            footprint = self.footprint_of(instead or run)
            memory = _memory(footprint)
        except EstimateError as error:
            return self.unverified(config, f"Not traced: {error.message}. {error.hint or ''}")
        repairs = self._repairs(config)
        fits = footprint.fits(self.target.budget_bytes)
        # A config that the GPU cannot start at all must not be called a fit.
        unsure = notes.doubts or (fits and repairs)
        return self._result(
            config,
            "unverified" if unsure else "fits" if fits else "too_big",
            "stand-in" if run.stand_in else "traced",
            memory,
            notes.assumptions,
            [*notes.doubts, *repairs, *notes.warnings],
        )

    def unverified(self, config: Dialect, reason: str) -> Estimate:
        warnings = [reason.strip(), *self._repairs(config)]
        return self._result(config, "unverified", "rules", None, [], warnings)

    def _result(
        self,
        config: Dialect,
        verdict: Verdict,
        basis: Basis,
        memory: Memory | None,
        assumptions: list[str],
        warnings: list[str],
    ) -> Estimate:
        target, secrets = self.target, list(secrets_in(config.source.data))
        return Estimate(
            config.source.document.path,
            target.label,
            verdict,
            basis,
            target.budget_bytes // MIB,
            memory,
            [redacted(text, secrets) for text in (*target.assumptions, *assumptions)],
            [redacted(text, secrets) for text in (*warnings, *config.cautions(), *target.warnings)],
        )

    def _repairs(self, config: Dialect) -> list[str]:
        steps = config.repairs(self.target.capability)
        return [f"As it is, the config fails or crawls: {step.reason}." for step in steps]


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

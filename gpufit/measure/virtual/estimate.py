"""Estimates from the virtual GPU: of a command by itself, or of a config and its command."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from gpufit.config.hints import Hints
from gpufit.core.assessment import Assessment
from gpufit.core.doubts import Doubt, Notes
from gpufit.core.errors import GpufitError
from gpufit.core.redaction import secrets_in
from gpufit.core.results import Estimate
from gpufit.core.units import MIB
from gpufit.devices import Target
from gpufit.dialects.dialect import Setup
from gpufit.dialects.load import checked
from gpufit.measure.command import BATCH, split_command
from gpufit.measure.options import VirtualOptions
from gpufit.measure.virtual.evaluator import VirtualEvaluator, assessment_of
from gpufit.measure.virtual.history import History
from gpufit.measure.virtual.launcher import Launcher, launching
from gpufit.measure.virtual.program import Program, runnable
from gpufit.measure.virtual.runner import UnsupportedError, VirtualRunner
from gpufit.planning.result import estimate_of


def evaluator_for(launcher: Launcher, setup: Setup, target: Target) -> VirtualEvaluator:
    runner = VirtualRunner(launcher, target, list(secrets_in(setup.config.data)))
    return VirtualEvaluator(History(runner, setup.config))


def estimate_command(
    given: list[str], hints: Hints, targets: list[Target], options: VirtualOptions
) -> list[Estimate]:
    script = Path(given[0]) if len(given) == 1 and Path(given[0]).is_file() else None
    with launching(Program(runnable(given), options)) as launcher:
        return [_of_command(VirtualRunner(launcher, target), script, hints) for target in targets]


def estimate_config(
    setup: Setup,
    run: str | Sequence[str],
    targets: list[Target],
    options: VirtualOptions,
    otherwise: Callable[[Target], Estimate],
) -> list[Estimate]:
    """`otherwise` answers where the virtual GPU does not work."""
    with launching(Program(split_command(run, virtual=True), options)) as launcher:
        return [_of_config(launcher, setup.on(t.hardware), t, otherwise) for t in targets]


def _of_command(runner: VirtualRunner, script: Path | None, hints: Hints) -> Estimate:
    try:
        found = assessment_of(runner.observe(runner.program.words, {}), hints.facts.get("seq_len"))
    except UnsupportedError as error:
        found = _unverified(runner.target, error)
    return _estimate(runner, script, found)


def _of_config(
    launcher: Launcher, setup: Setup, target: Target, otherwise: Callable[[Target], Estimate]
) -> Estimate:
    evaluator = evaluator_for(launcher, setup, target)
    try:
        checked(setup)
    except GpufitError:
        if any(BATCH in word for word in launcher.program.words):
            raise
        return _without_settings(evaluator.history, setup)
    try:
        return estimate_of(setup, target, evaluator.assess_or_raise(setup), setup.keys.overruled())
    except UnsupportedError as error:
        return otherwise(target.with_warning(error.message))


def _without_settings(history: History, setup: Setup) -> Estimate:
    """The program needs no help from gpufit to read its own config."""
    config = setup.config
    try:
        found = assessment_of(history.observe(config, None), config.hints.facts.get("seq_len"))
    except UnsupportedError as error:
        found = _unverified(history.runner.target, error)
    return _estimate(history.runner, config.document.path, found)


def _unverified(target: Target, error: UnsupportedError) -> Assessment:
    return Assessment("rules", target.budget_bytes, Notes(doubts=[Doubt(error.message, "either")]))


def _estimate(runner: VirtualRunner, file: Path | None, found: Assessment) -> Estimate:
    target, notes = runner.target, found.notes
    return Estimate(
        file,
        target.label,
        found.verdict,
        found.basis,
        target.budget_bytes // MIB,
        found.memory,
        [*target.assumptions, *notes.assumptions],
        [*(doubt.message for doubt in notes.doubts), *notes.warnings, *target.warnings],
        command=None if file else runner.redacted(str(runner.program)),
    )

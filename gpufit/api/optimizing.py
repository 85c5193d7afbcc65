"""gpufit.optimize"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from gpufit import storage
from gpufit.api.advice import advice_when_nothing_fits
from gpufit.api.assessor import Assessor, Progress, open_config, tracing, with_model
from gpufit.api.changes import list_changes, unified_diff
from gpufit.api.results import Estimate, Optimization
from gpufit.devices import Target, resolve_target
from gpufit.dialects.base import Dialect
from gpufit.dialects.hints import Hints, check_name
from gpufit.errors import GpufitError
from gpufit.memory.tracer import UntraceableError
from gpufit.models.lookup import models_directory
from gpufit.planning.plan import Levers, Plan, repaired
from gpufit.planning.planner import Planner
from gpufit.planning.rules import by_rules


def optimize(
    config: str | Path,
    *,
    target_vram: int | str | None = None,
    gpu: str | Path | None = None,
    device: int | None = None,
    memory_fraction: float | None = None,
    values: Mapping[str, object] | None = None,
    keys: Mapping[str, str] | None = None,
    dialect: str | None = None,
    models_dir: str | Path | None = None,
    keep: Iterable[str] = (),
    allow: Iterable[str] = (),
    strategy: Literal["auto", "rules"] = "auto",
    batch_factor: float | None = None,
    output: str | Path | None = None,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> Optimization:
    """Write the nearest config that fits, beside the original.

    The arguments are those of `estimate` and the command's options. Where nothing fits, the
    verdict is "too_big", nothing is written, and `advice` says what would help.
    """
    levers = Levers.parse(keep, allow)
    check_name(strategy, ("auto", "rules"), "--strategy")
    if batch_factor is not None and not 0 < batch_factor <= 1:
        raise GpufitError(f"--batch-factor is {batch_factor}", "Give a number above 0, up to 1.")
    original = open_config(config, Hints.parse(values or {}, keys or {}, dialect))
    target = resolve_target(
        target_vram=target_vram, gpu=gpu, device=device, memory_fraction=memory_fraction
    )
    with tracing(progress) as estimator:
        assessor = Assessor(target, estimator)
        if strategy == "rules":
            before = assessor.unverified(original, "Not traced, since --strategy is rules.")
        else:
            original = with_model(original, models_directory(models_dir))
            before = assessor.estimate(original)
        start = repaired(original, target.capability, levers)
        if before.memory is None:
            plan, remarks = _plan_by_rules(start, target, levers, batch_factor)
        else:
            planner = _planner(assessor, start, levers)
            found, remarks = _plan_by_traces(planner, assessor, start)
            if found is None:
                advice = advice_when_nothing_fits(planner, assessor, start)
                return _result(replace(before, verdict="too_big"), before, advice=advice)
            plan = found

        # The verdict is about the text that is written, so that text is read again.
        written = type(original)(plan.config.source.written())
        traced = before.memory is not None
        after = (
            assessor.estimate(written)
            if traced
            else assessor.unverified(written, before.warnings[0])
        )
        changes = list_changes(original, plan, assessor if traced else None)

    old, new = original.source.document, written.source.document
    path = None if dry_run else _output_path(old.path, output, target)
    if path:
        storage.save_copy(old.path, old.raw, path, new.raw, target=target.slug, force=force)
    cautions = [warning for step in plan.steps for warning in step.warnings]
    after = replace(after, warnings=list(dict.fromkeys([*after.warnings, *remarks, *cautions])))
    return replace(
        _result(after, before), output=path, changes=changes, diff=unified_diff(old, new)
    )


def _plan_by_rules(
    start: Plan, target: Target, levers: Levers, batch_factor: float | None
) -> tuple[Plan, list[str]]:
    document = start.config.source.document
    if storage.was_optimized(document.path, document.raw, target.slug):
        return start, [
            "This file is already gpufit's output for this target, so it stays as it is."
        ]
    remark = (
        "Rules of thumb were applied, and nothing shows that the result fits. They shrink any "
        "file that is not on record as their output, even one that they shrank before."
    )
    return by_rules(start, target, levers, batch_factor), [remark]


def _planner(assessor: Assessor, start: Plan, levers: Levers) -> Planner:
    def fits(config: Dialect) -> bool:
        try:
            return assessor.footprint(config).fits(assessor.target.budget_bytes)
        except UntraceableError:  # a model without checkpointing, say: not a plan to offer
            return False

    batch_norm = assessor.footprint(start.config).batch_norm
    return Planner(
        fits,
        assessor.target,
        levers,
        may_cut=assessor.target.may_cut and not assessor.notes(start.config).doubts,
        batch_matters="batch normalisation sees fewer samples" if batch_norm else None,
    )


def _plan_by_traces(
    planner: Planner, assessor: Assessor, start: Plan
) -> tuple[Plan | None, list[str]]:
    plan = planner.plan(start)
    if plan or not assessor.notes(start.config).doubts:
        return plan, []
    # A trace in doubt cannot prove that nothing fits, so do all that is harmless.
    remark = "By the trace even the leanest settings are too big, so expect this not to fit."
    return planner.leanest_harmless(start), [remark]


def _result(after: Estimate, before: Estimate, advice: Iterable[str] = ()) -> Optimization:
    return Optimization(
        **vars(after), before=before.memory, output=None, changes=[], diff="", advice=list(advice)
    )


def _output_path(config: Path, output: str | Path | None, target: Target) -> Path:
    name = f"{config.stem}_{target.slug}_optimized{config.suffix}"
    if output is None:
        return config.with_name(name)
    return Path(output) / name if Path(output).is_dir() else Path(output)

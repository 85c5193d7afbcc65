"""gpufit.optimize"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from gpufit import storage
from gpufit.api.assessor import Assessor, Progress, tracing
from gpufit.api.changes import list_changes, relinking, side_effects
from gpufit.api.diffs import unified_diff
from gpufit.api.finder import Finder
from gpufit.api.job import Job, Outcome
from gpufit.api.measuring import by_buckets, by_trials, finder_for, measured_estimate
from gpufit.api.opening import checked, open_config, with_model
from gpufit.api.placing import gpu_index, place_trials
from gpufit.api.project import project_choices
from gpufit.api.results import Estimate, Optimization, Trial
from gpufit.api.writing import Written, output_path, written
from gpufit.configs.dialect import Dialect
from gpufit.configs.hints import check_name
from gpufit.devices import resolve_target
from gpufit.errors import GpufitError
from gpufit.models.lookup import models_directory
from gpufit.planning.plan import Levers
from gpufit.trials.buckets import Buckets
from gpufit.trials.options import SearchOptions


def optimize(
    config: str | Path,
    *,
    target_vram: int | str | None = None,
    gpu: str | Path | None = None,
    device: int | str | None = None,
    memory_fraction: float | None = None,
    values: Mapping[str, object] | None = None,
    keys: Mapping[str, str] | None = None,
    dialect: str | None = None,
    models_dir: str | Path | None = None,
    workload: str | None = None,
    keep: Iterable[str] = (),
    allow: Iterable[str] = (),
    strategy: Literal["auto", "rules"] = "auto",
    batch_factor: float | None = None,
    output: str | Path | None = None,
    dry_run: bool = False,
    force: bool = False,
    search: SearchOptions | None = None,
    buckets: str | Sequence[object] | None = None,
    sample_rate: int | None = None,
    ratio: float | None = None,
    progress: Progress | None = None,
    on_trial: Callable[[Trial], None] | None = None,
) -> Optimization:
    """Write the nearest config that fits, beside the original.

    The arguments are those of `estimate` and the command's options. Where nothing fits, the
    verdict is "too_big", nothing is written, and `advice` says what would help. With `search`,
    the plan rests on real trials.
    """
    check_name(strategy, ("auto", "rules"), "--strategy")
    if batch_factor is not None and not 0 < batch_factor <= 1:
        raise GpufitError(f"--batch-factor is {batch_factor}", "Give a number above 0, up to 1.")
    if (search or buckets) and strategy == "rules":
        raise GpufitError("--strategy rules goes with neither --search nor --buckets", "Drop one.")
    if search and search.stage == "eval":
        raise GpufitError("optimize fits the evaluation batch by itself", "Drop --stage eval.")
    levers = Levers.parse(keep, allow).over(project_choices(Path(config)).levers)
    bins = Buckets.parse(buckets, sample_rate, ratio) if buckets else None
    original = checked(open_config(config, values, keys, dialect, workload))
    place = None
    if search:
        target, place = place_trials(target_vram, gpu, device, memory_fraction)
    else:
        target = resolve_target(
            target_vram=target_vram,
            gpu=gpu,
            device=gpu_index(device),
            memory_fraction=memory_fraction,
        )
    old = original.source.document
    path = output_path(old.path, output, target.slug)
    with tracing(progress) as estimator:
        assessor = Assessor(target, estimator)
        if strategy == "auto":
            original = with_model(original, models_directory(models_dir))
        finder = Finder(assessor, SearchOptions(threshold=0.01), None)
        if search:
            finder = finder_for(original, assessor, search, place, on_trial, bins)
        # A trace describes a GPU, so it has no place beside a measurement of the CPU.
        if strategy == "rules" or (search and not place):
            before = assessor.unverified(original, "Not traced, since --strategy is rules.")
        else:
            before = assessor.estimate(original)
        job = Job(assessor, levers, storage.was_optimized(old.path, old.raw, target.slug))
        if bins:
            outcome = by_buckets(job, finder, original, bins)
        elif search:
            outcome = by_trials(job, finder, original)
        elif before.memory:
            outcome = job.by_traces(original)
        else:
            outcome = job.by_rules(original, batch_factor)
        result, new = _conclude(original, before, outcome, finder)

    if dry_run or new is None:
        return result
    warnings = storage.save_copy(
        old.path,
        old.raw,
        path,
        new.source.document.raw,
        target=target.slug,
        force=force,
        companions={new.companion.path: new.companion.raw} if new.companion else {},
    )
    return replace(result, output=path, warnings=[*result.warnings, *warnings])


def _conclude(
    original: Dialect, before: Estimate, outcome: Outcome, finder: Finder
) -> tuple[Optimization, Written | None]:
    assessor, bench, plan = finder.assessor, finder.bench, outcome.plan
    trials = bench.trials if bench else []
    result = partial(Optimization, before=before.memory, output=None, trials=trials)
    if plan is None:
        failed = replace(before, verdict="too_big")
        if bench:
            assumptions, warnings = bench.notes(original)
            failed = replace(failed, basis="measured", assumptions=assumptions, warnings=warnings)
        return result(**vars(failed), changes=[], diff="", advice=outcome.remarks), None

    # The verdict is about the text that is written, so that text is read again.
    new = written(plan.config.source, assessor.target.slug)
    reread = checked(type(original)(new.source))
    if bench:
        after = measured_estimate(bench, reread, before, outcome.run)
    elif before.memory:
        after = assessor.estimate(reread, outcome.run)
    else:
        after = assessor.unverified(reread, before.warnings[0])
    cautions = [warning for step in plan.steps for warning in step.warnings]
    warnings = [*after.warnings, *original.overruled(), *outcome.remarks, *cautions]
    warnings += side_effects(original.source, plan)
    has_savings = before.memory and not outcome.run
    changes = list_changes(original, plan, assessor if has_savings else None)
    optimization = result(
        **vars(replace(after, warnings=list(dict.fromkeys(warnings)))),
        changes=changes + relinking(original.source, new, changes),
        diff=unified_diff(original.source, new),
        advice=[],
    )
    return optimization, new if after.verdict != "too_big" else None

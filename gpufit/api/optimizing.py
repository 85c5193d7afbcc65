"""gpufit.optimize"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, overload

from gpufit.api.assessor import Assessor, Progress, tracing
from gpufit.api.concluding import Conclusion, conclude
from gpufit.api.finder import BY_TRACES, Finder
from gpufit.api.job import Job
from gpufit.api.measuring import by_buckets, by_trials, finder_for, parse_buckets
from gpufit.api.opening import checked, open_config, with_model
from gpufit.api.placing import OneGpu, Placing, SeveralGpus
from gpufit.api.project import project_choices
from gpufit.api.reporting import report_path, write_report
from gpufit.api.results import Optimization, Trial
from gpufit.api.writing import output_paths
from gpufit.config.hints import check_name
from gpufit.core.errors import GpufitError
from gpufit.documents import Document
from gpufit.measure.options import SearchOptions
from gpufit.models.lookup import models_directory
from gpufit.output import storage
from gpufit.planning.plan import Levers


@overload
def optimize(config: str | Path, *, gpu: OneGpu = None, **options: Any) -> Optimization: ...
@overload
def optimize(config: str | Path, *, gpu: SeveralGpus, **options: Any) -> list[Optimization]: ...
def optimize(  # type: ignore[misc]  # it names the options
    config: str | Path,
    *,
    target_vram: int | str | None = None,
    gpu: OneGpu | SeveralGpus = None,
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
    grow: bool = False,
    output: str | Path | None = None,
    report: str | Path | None = None,
    dry_run: bool = False,
    force: bool = False,
    search: SearchOptions | None = None,
    buckets: str | Sequence[object] | None = None,
    sample_rate: int | None = None,
    ratio: float | None = None,
    progress: Progress | None = None,
    on_trial: Callable[[Trial], None] | None = None,
) -> Optimization | list[Optimization]:
    """Write the nearest config that fits, beside the original. A list of GPUs gives a list.

    The arguments are those of `estimate` and the command's options. Where nothing fits, the
    verdict is "too_big", nothing is written, and `advice` says what would help. With `search`,
    the plan rests on real trials.
    """
    _check_options(strategy, batch_factor, grow, search, bool(buckets))
    levers = Levers.parse(keep, allow).over(project_choices(Path(config)).levers)
    bins = parse_buckets(buckets, sample_rate, ratio, search)
    original = checked(open_config(config, values, keys, dialect, workload))
    placing = Placing(target_vram, gpu, device, memory_fraction)
    targets, place = placing.for_trials() if search else (placing.targets(), None)
    old, slugs = original.source.document, [target.slug for target in targets]
    paths = output_paths(old.path, output, slugs)
    page = report_path(report, [old.path, *paths], force) if report else None
    fitted_to = storage.changed_for(old.path, old.raw)
    if strategy == "auto":
        original = with_model(original, models_directory(models_dir))

    def plan(assessor: Assessor) -> Conclusion:
        finder = Finder(assessor, BY_TRACES, None)
        if search:
            finder = finder_for(original, assessor, search, place, on_trial)
        # A trace describes a GPU, so it has no place beside a measurement of the CPU.
        if strategy == "rules" or (search and not place):
            before = assessor.unverified(original, "Not traced, since --strategy is rules.")
        else:
            before = assessor.estimate(original)
        is_output = storage.was_optimized(old.path, old.raw, assessor.target.slug)
        job = Job(assessor, levers, is_output, grow)
        if bins:
            outcome = by_buckets(job, finder, original, bins)
        elif search:
            outcome = by_trials(job, finder, original)
        elif before.memory:
            outcome = job.by_traces(original)
        else:
            outcome = job.by_rules(original, batch_factor)
        if fitted_to and outcome.plan and not (is_output or grow):
            remark = (
                f"This file is already gpufit's output for {fitted_to}. To plan from the original, "
                "name that or run `gpufit restore`; --grow uses spare memory."
            )
            outcome = replace(outcome, remarks=[*outcome.remarks, remark])
        return conclude(original, before, outcome, finder)

    with tracing(progress) as estimator:
        ends = [plan(Assessor(target, estimator)) for target in targets]
        if not dry_run:
            group = os.urandom(8).hex() if len(slugs) > 1 else None
            ends = [_saved(*pair, old, force, group) for pair in zip(ends, paths, strict=True)]
        if page:
            write_report(page, ends, original.source)
    results = [replace(end.result, report=page) for end in ends]
    return results if placing.is_several else results[0]


def _check_options(
    strategy: str, factor: float | None, grow: bool, search: SearchOptions | None, buckets: bool
) -> None:
    check_name(strategy, ("auto", "rules"), "--strategy")
    if factor is not None and not 0 < factor <= 1:
        raise GpufitError(f"--batch-factor is {factor}", "Give a number above 0, up to 1.")
    if strategy == "rules" and (search or buckets or grow):
        message = "--strategy rules goes with none of --search, --buckets and --grow"
        raise GpufitError(message, "Drop one: they need a trace or a trial.")
    if grow and buckets:
        raise GpufitError("--buckets finds the largest batches by itself", "Drop --grow.")
    if search and search.stage == "eval":
        raise GpufitError("optimize fits the evaluation batch by itself", "Drop --stage eval.")


def _saved(
    end: Conclusion, path: Path, old: Document, force: bool, group: str | None
) -> Conclusion:
    if end.new is None:
        return end
    companion, target, result = end.new.companion, end.assessor.target, end.result
    warnings = storage.save_copy(
        old.path,
        old.raw,
        path,
        end.new.source.document.raw,
        target=target.slug,
        force=force,
        companions={companion.path: companion.raw} if companion else {},
        group=group,
        gpu_kind=target.kind,
        needs_mib=result.memory.required_mib if result.memory else result.budget_mib,
    )
    result = replace(result, output=path, warnings=[*result.warnings, *warnings])
    return replace(end, result=result)

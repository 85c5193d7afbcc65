"""gpufit.optimize"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, overload

from gpufit.config.hints import Hints, check_name
from gpufit.core.errors import GpufitError
from gpufit.core.results import Optimization, Trial
from gpufit.devices.targets import OneGpu, SeveralGpus, TargetOptions
from gpufit.dialects.load import checked, load_setup, with_model
from gpufit.estimation.evaluator import Progress, TraceEvaluator, tracing
from gpufit.measure.buckets import parse_buckets
from gpufit.measure.options import SearchOptions
from gpufit.output import storage
from gpufit.output.copies import save_copies
from gpufit.output.diffs import with_diff
from gpufit.output.paths import output_paths
from gpufit.output.report.sections import report_path, write_report
from gpufit.planning.job import Job
from gpufit.planning.permissions import Permissions
from gpufit.planning.project import project_choices
from gpufit.planning.result import Conclusion, conclude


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
    project = project_choices(config)
    permissions = Permissions.parse(keep, allow).over(project.permissions)
    bins = parse_buckets(buckets, sample_rate, ratio, search)
    setup = checked(load_setup(config, Hints.parse(values, keys, dialect, workload), project.hints))
    choice = TargetOptions(target_vram, gpu, device, memory_fraction)
    targets, place = choice.for_trials() if search else (choice.targets(), None)
    old = setup.config.document
    paths = output_paths(old.path, output, [target.slug for target in targets])
    page = report_path(report, [old.path, *paths], force) if report else None
    history = storage.history_of(old.path, old.raw)
    if strategy == "auto":
        setup = with_model(setup, models_dir)

    def fit_to(traces: TraceEvaluator) -> Conclusion:
        """Plans by the best means at hand: trials, else traces, else the rules."""
        target, placed = traces.target, setup.on(traces.target.hardware)
        job = Job(placed, target, permissions, history, grow, batch_factor)
        # A trace describes a GPU, so it has no place beside a measurement of the CPU.
        if strategy == "rules" or (search and not place):
            before = traces.untraced(placed, "Not traced, since --strategy is rules.")
        else:
            before = traces.assess_in_full(placed)
        if search or bins:
            from gpufit.measure.planning import by_search  # slow to import

            outcome = by_search(job, traces, before, bins, search, place, on_trial)
        elif before.demand:
            outcome = job.by_estimates(traces)
        else:
            outcome = job.by_rules(partial(traces.untraced, reason=before.notes.doubts[0].message))
        savings = traces.assess if before.demand and not bins else None
        return with_diff(conclude(job, before, outcome, savings), setup.config)

    with tracing(progress) as estimator:
        conclusions = [fit_to(TraceEvaluator(target, estimator)) for target in targets]
        if not dry_run:
            conclusions = save_copies(conclusions, paths, old, force)
        if page:
            write_report(page, conclusions, setup.config, estimator)
    results = [replace(conclusion.result, report=page) for conclusion in conclusions]
    return results if choice.is_several else results[0]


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

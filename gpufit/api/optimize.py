"""gpufit.optimize"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from gpufit.config.hints import Hints, check_name
from gpufit.core.errors import GpufitError, UnsupportedError
from gpufit.core.results import Optimization, Trial
from gpufit.devices import Target
from gpufit.devices.oom_message import OomSource
from gpufit.devices.targets import OneGpu, SeveralGpus, TargetOptions
from gpufit.dialects.load import checked, load_setup, with_model
from gpufit.estimation.evaluator import Progress, TraceEvaluator, tracing
from gpufit.measure.buckets import parse_buckets
from gpufit.measure.options import TIMEOUT_SECONDS, SearchOptions, VirtualOptions
from gpufit.output import storage
from gpufit.output.copies import save_copies
from gpufit.output.diffs import with_diff
from gpufit.output.paths import output_paths
from gpufit.output.report.sections import FootprintOf, report_path, write_report
from gpufit.planning.job import Job
from gpufit.planning.permissions import Permissions
from gpufit.planning.project import project_choices
from gpufit.planning.result import Conclusion, conclude

if TYPE_CHECKING:
    from gpufit.measure.virtual.evaluator import VirtualEvaluator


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
    error: OomSource | None = None,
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
    run: str | Sequence[str] | None = None,
    online: bool = False,
    num_gpus: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
    search: SearchOptions | None = None,
    buckets: str | Sequence[object] | None = None,
    sample_rate: int | None = None,
    ratio: float | None = None,
    progress: Progress | None = None,
    on_trial: Callable[[Trial], None] | None = None,
) -> Optimization | list[Optimization]:
    """Write the nearest config that fits, beside the original. A list of GPUs gives a list.

    The arguments are those of `estimate` and the command's options. Where nothing fits, the
    verdict is "too_big", nothing is written, and `advice` says what would help. With `run`, the
    plan rests on that command's runs on the virtual GPU, and with `search` on real trials.
    """
    if search:
        search = replace(search, run=search.run or run)
        run, timeout = search.run, search.timeout
    virtual_options = VirtualOptions(online, num_gpus, timeout, models_dir, progress)
    is_virtual = run is not None and not search
    if not is_virtual:
        virtual_options.check_unused(has_guess=run is not None)
    elif strategy == "rules" or buckets:
        raise GpufitError("--run goes with neither --strategy rules nor --buckets", "Drop one.")
    _check_options(strategy, batch_factor, grow, search, bool(buckets))
    project = project_choices(config)
    permissions = Permissions.parse(keep, allow).over(project.permissions)
    bins = parse_buckets(buckets, sample_rate, ratio, search)
    setup = load_setup(config, Hints.parse(values, keys, dialect, workload), project.hints)
    setup = setup if is_virtual else checked(setup)  # a program may work its batch out by itself
    choice = TargetOptions(target_vram, gpu, device, memory_fraction, error)
    targets, place = choice.for_trials() if search else (choice.targets(), None)
    old = setup.config.document
    paths = output_paths(old.path, output, [target.slug for target in targets])
    page = report_path(report, [old.path, *paths], force) if report else None
    history = storage.history_of(old.path, old.raw)
    if strategy == "auto":
        setup = with_model(setup, models_dir, progress, may_cut=True)

    def fit_to(target: Target, virtual: VirtualEvaluator | None) -> tuple[Conclusion, FootprintOf]:
        """Plans by the best means at hand: trials, virtual runs, traces, or else the rules."""
        job = Job(setup.on(target.hardware), target, permissions, history, grow, batch_factor)
        if virtual and is_virtual:
            from gpufit.measure.virtual.planning import by_virtual_runs  # slow to import

            try:
                return by_virtual_runs(job, virtual), virtual.footprint_for
            except UnsupportedError as unsupported:
                job = replace(job, target=target.with_warning(unsupported.message))
        traces = TraceEvaluator(job.target, estimator)
        return by_traces_or_trials(job, traces, virtual), traces.footprint_for

    def by_traces_or_trials(
        job: Job, traces: TraceEvaluator, virtual: VirtualEvaluator | None
    ) -> Conclusion:
        placed = checked(job.setup)
        # A trace describes a GPU, so it has no place beside a measurement of the CPU.
        if strategy == "rules" or (search and not place):
            before = traces.untraced(placed, "Not traced, since --strategy is rules.")
        else:
            before = traces.assess_in_full(placed)
        if search or bins:
            from gpufit.measure.planning import by_search  # slow to import

            outcome = by_search(job, traces, before, bins, search, place, on_trial, virtual)
        elif before.demand:
            outcome = job.by_estimates(traces)
        else:
            outcome = job.by_rules(partial(traces.untraced, reason=before.notes.doubts[0].message))
        savings = traces.assess if before.demand and not bins else None
        return conclude(job, before, outcome, savings)

    command = run if is_virtual or place else None  # a virtual GPU says nothing about the CPU
    with (
        tracing(progress) as estimator,
        virtual_options.evaluators(setup.config, command, targets) as evaluators,
    ):
        plans = list(map(fit_to, targets, evaluators))
        conclusions = [with_diff(conclusion, setup.config) for conclusion, _ in plans]
        if not dry_run:
            conclusions = save_copies(conclusions, paths, old, force)
        if page:
            write_report(page, conclusions, setup.config, [charts for _, charts in plans])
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

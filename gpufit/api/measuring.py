"""Plan by real trials, and give the verdict that rests on them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpufit.api.assessor import Assessor
from gpufit.api.bench import Bench
from gpufit.api.finder import Finder, bucket_run
from gpufit.api.job import Job, Outcome
from gpufit.api.results import Estimate, Memory, Trial
from gpufit.config.dialect import Dialect
from gpufit.core.errors import EstimateError, GpufitError
from gpufit.core.redaction import secrets_in
from gpufit.core.run import Run
from gpufit.core.units import MIB, to_mib
from gpufit.devices import live_gpus
from gpufit.measure.buckets import Buckets
from gpufit.measure.command import split_command, starts_ranks
from gpufit.measure.options import SearchOptions
from gpufit.planning.plan import Levers, Plan
from gpufit.planning.planner import Planner

# A config that a trace puts this many times over the cap is not worth a trial.
HOPELESS = 2


def parse_buckets(
    given: str | Sequence[object] | None,
    sample_rate: int | None,
    ratio: float | None,
    options: SearchOptions | None,
) -> Buckets | None:
    if given and options and (options.run or options.fastest or options.stage == "eval"):
        hint = "Only a workload that gpufit builds can be given samples of a chosen length."
        raise GpufitError("--buckets goes with none of --run, --fastest and --stage eval", hint)
    return Buckets.parse(given, sample_rate, ratio) if given else None


def finder_for(
    config: Dialect,
    assessor: Assessor,
    options: SearchOptions,
    gpu: str | None,
    on_trial: Callable[[Trial], None] | None,
) -> Finder:
    secrets = list(secrets_in(config.source.data))
    if options.run:
        if starts_ranks(split_command(options.run)) and gpu:  # each needs a GPU of its own
            others = [card.uuid for card in live_gpus()[0] if card.visible and card.uuid]
            gpu = ",".join(dict.fromkeys([gpu, *others]))
        return Finder(assessor, options, Bench(assessor, options, gpu, False, on_trial, secrets))
    try:
        run, _ = assessor.describe(config)
    except EstimateError as error:
        hint = f'{error.hint or ""} Or measure your own command: --run "python train.py {{config}}"'
        raise EstimateError(f"there is nothing to run: {error.message}", hint.strip()) from None
    return Finder(assessor, options, Bench(assessor, options, gpu, run.stand_in, on_trial, secrets))


def by_trials(job: Job, finder: Finder, config: Dialect) -> Outcome:
    bench, options, levers = finder.bench, finder.options, job.levers
    assert bench
    if not bench.gpu and "precision" not in levers.allowed:  # 16 bits are slow on most CPUs
        levers = Levers(levers.kept | {"precision"}, levers.allowed)

    def is_hopeless(candidate: Dialect) -> bool:
        try:
            return finder.traced(job.assessor.describe(candidate)[0]).peak > HOPELESS * bench.cap
        except EstimateError:
            return False

    def fits(candidate: Dialect) -> bool:
        if candidate.micro_batch > options.sizes[-1]:
            return False
        if not options.run:
            return not is_hopeless(candidate) and bench.measure(candidate).ok
        # A command's evaluation is not measured. Up to the training batch it needs less.
        eval_batch = max(candidate.eval_batch_sizes(), default=0)
        if eval_batch > candidate.micro_batch and levers.permit("batch"):
            return False
        return bench.measure(candidate).ok

    def find_batch(sizes: Sequence[int], config_at: Callable[[int], Dialect]) -> int | None:
        allowed = _within(sizes, options)
        size = finder.largest(allowed, config_at) if allowed else None
        has_passed = any(trial.outcome == "ok" for trial in bench.trials)
        if allowed and not has_passed and finder.endings[-1] == "max-trials":
            hint = "Raise --max-trials, or begin lower with --start."
            raise bench.failure("--max-trials was reached before any batch passed", hint)
        return size

    start, target = job.start(config), job.assessor.target
    doubts = [] if options.run else job.assessor.describe(start.config)[1].doubts
    may_cut = target.may_cut and not doubts
    planner = Planner(fits, target, levers, may_cut, job.batch_matters(start.config), find_batch)
    plan = planner.plan(start)
    if plan is None:
        count = len(bench.trials)
        return Outcome(None, [f"In {count} trials, even the leanest permitted settings ran out."])
    plan, remarks = job.grown(plan, planner, doubts)
    if options.fastest:
        plan = _fastest(finder, plan, planner)
    return Outcome(plan, remarks + finder.remarks())


def _within(sizes: Sequence[int], options: SearchOptions) -> Sequence[int]:
    return sizes[bisect_left(sizes, options.sizes[0]) : bisect_right(sizes, options.sizes[-1])]


def _fastest(finder: Finder, plan: Plan, planner: Planner) -> Plan:
    """Speed is no ground for a smaller batch that would change the experiment."""
    config = plan.config
    sizes = _within(config.batch_sizes(), finder.options)

    def at(size: int) -> Plan:
        return plan.then(config.with_batch(size, planner.batch_matters))

    is_free = sizes and all(
        step.affects == "speed" for step in at(sizes[0]).steps[len(plan.steps) :]
    )
    if is_free and planner.levers.permit("batch"):
        faster = at(finder.fastest_batch(sizes, lambda size: at(size).config))
        plan = faster if planner.fits(faster.config) else plan
    return plan.then(finder.fastest_workers(plan.config))


def by_buckets(job: Job, finder: Finder, config: Dialect, buckets: Buckets) -> Outcome:
    plan = job.start(config)
    if not plan.config.takes_buckets:
        raise GpufitError(
            "buckets can be written only into a NeMo config with `use_lhotse: true`",
            "For any other, `gpufit search --buckets` prints them.",
            file=config.source.document.path,
        )
    found = finder.by_buckets(plan.config, buckets)
    if found[-1].batch is None:
        return Outcome(None, [f"Not one sample of length {found[-1].input} fits."])
    longest = bucket_run(job.assessor.describe(plan.config)[0], *buckets.lengths(found[-1]))
    plan = plan.then(plan.config.with_buckets(buckets.settings(found)))
    return Outcome(plan, finder.remarks(), replace(longest, micro_batch=found[-1].batch))


def measured_estimate(
    bench: Bench, config: Dialect, unmeasured: Estimate, run: Run | None
) -> Estimate:
    """From a trial of the config, or of `run` where that stands for it."""
    measured = bench.measure_run(run) if run else bench.measure(config)
    target = bench.assessor.target
    assumptions, warnings = bench.notes(config)
    in_doubt = not bench.options.run and bench.assessor.describe(config)[1].doubts
    parts = {
        "tensors": to_mib(measured.peak),
        "fragmentation": to_mib(measured.reserved) - to_mib(measured.peak),
        "context": target.context_bytes // MIB,
        "margin": bench.margin // MIB,
    }
    reserved = to_mib(measured.reserved)
    memory = Memory(parts["tensors"], reserved, parts["context"], sum(parts.values()), parts)
    return replace(
        unmeasured,
        verdict="unverified" if in_doubt else "fits" if measured.ok else "too_big",
        basis="measured",
        memory=memory if measured.ok else None,
        assumptions=[*target.assumptions, *assumptions],
        warnings=[*warnings, *config.cautions(), *target.warnings],
    )

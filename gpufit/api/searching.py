"""gpufit.search"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpufit.api.assessor import Assessor, Progress, tracing
from gpufit.api.finder import Finder
from gpufit.api.measuring import finder_for, parse_buckets
from gpufit.api.opening import checked, open_config, with_model
from gpufit.api.placing import NoGpuError, Placing
from gpufit.api.results import Basis, SearchResult, Trial
from gpufit.config.dialect import Dialect
from gpufit.core.run import Run
from gpufit.core.units import MIB
from gpufit.measure.options import SearchOptions
from gpufit.models.lookup import models_directory


def search(
    config: str | Path,
    options: SearchOptions | None = None,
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
    buckets: str | Sequence[object] | None = None,
    sample_rate: int | None = None,
    ratio: float | None = None,
    progress: Progress | None = None,
    on_trial: Callable[[Trial], None] | None = None,
) -> SearchResult:
    """Find the largest or the fastest batch by real training steps. Nothing is written.

    `on_trial` is called after each trial. One that crashes or hangs raises EstimateError.
    """
    options = options or SearchOptions()
    bins = parse_buckets(buckets, sample_rate, ratio, options)
    read = checked(open_config(config, values, keys, dialect, workload))
    placing, measures = Placing(target_vram, gpu, device, memory_fraction), True
    try:
        (target,), place = placing.for_trials()
    except NoGpuError:
        if not bins:
            raise
        (target,), place, measures = placing.targets(), None, False
    read = with_model(read, models_directory(models_dir))
    with tracing(progress) as estimator:
        assessor = Assessor(target, estimator)
        finder = Finder(assessor, options, None)
        if measures:
            finder = finder_for(read, assessor, options, place, on_trial)
        found = finder.by_buckets(read, bins) if bins else []
        batch = found[-1].batch if found else _best_batch(finder, read)
        basis: Basis = "measured"
        if finder.bench:
            assumptions, warnings = finder.bench.notes(read)
        else:
            run, notes = assessor.describe(read)
            basis = "stand-in" if run.stand_in else "traced"
            assumptions, warnings = notes.assumptions, notes.doubts
    if bins:  # each bucket has its own length
        assumptions = [text for text in assumptions if not text.startswith("Every sample")]
        warnings = [text for text in warnings if "--set seq_len" not in text]
    if batch is None and options.run:
        warnings.append("If the script ignores the batch in its config, no batch can help.")
    return SearchResult(
        Path(config),
        target.label,
        basis,
        target.budget_bytes // MIB,
        batch,
        finder.endings[0],
        finder.bench.trials if finder.bench else [],
        finder.timings,
        found,
        bins.settings(found) if bins and batch else {},
        [*target.assumptions, *assumptions],
        [*warnings, *finder.remarks(), *target.warnings],
    )


def _best_batch(finder: Finder, config: Dialect) -> int | None:
    sizes = finder.options.sizes
    if finder.options.stage == "eval":
        # Training is kept light: it is there to put the optimizer's state in place.
        run: Run = replace(finder.assessor.describe(config)[0], micro_batch=1, accumulation=1)
        return finder.largest_run(sizes, lambda size: replace(run, eval_batch=size))

    def config_at(size: int) -> Dialect:
        """With an evaluation batch that does not hold training back."""
        sized = config.at_batch(size)
        step = (
            sized.with_eval_batch(size) if max(sized.eval_batch_sizes(), default=0) > size else None
        )
        return sized.edited(step.edits) if step else sized

    largest = finder.largest(sizes, config_at)
    if not largest or not finder.options.fastest:
        return largest
    batch = finder.fastest_batch(range(sizes[0], largest + 1), config_at)
    finder.fastest_workers(config_at(batch))
    return batch

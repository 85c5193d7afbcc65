"""The options and the live table of a search, which `search` and `optimize --search` share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

from gpufit import GpufitError, SearchOptions, Trial
from gpufit.cli.options import Arguments
from gpufit.cli.output import say, to_json

_OUTCOMES = {"ok": ("ok", "green"), "oom": ("out of memory", "red")}


def searching(
    run: Annotated[
        str | None,
        Option(metavar="COMMAND", help='Your own command: "python train.py {config}".'),
    ] = None,
    mode: Annotated[
        str, Option(metavar="guided|power|binsearch", help="How to choose each trial's batch.")
    ] = SearchOptions.mode,
    stage: Annotated[
        str, Option(metavar="train|eval", help="Which batch to search.")
    ] = SearchOptions.stage,
    start: Annotated[int | None, Option(metavar="N", help="The first batch to try.")] = None,
    min: Annotated[int, Option(metavar="N", help="The smallest batch to try.")] = SearchOptions.min,
    max: Annotated[int | None, Option(metavar="N", help="The largest batch to try.")] = None,
    dataset_size: Annotated[
        int | None, Option(metavar="N", help="Try no batch larger than the dataset.")
    ] = None,
    threshold: Annotated[
        float, Option(metavar="F", help="Stop at this gap between pass and failure; 0 is exact.")
    ] = SearchOptions.threshold,
    max_trials: Annotated[
        int, Option(metavar="N", help="Stop a search after this many trials.")
    ] = SearchOptions.max_trials,
    steps: Annotated[
        int, Option(metavar="N", help="Optimizer steps in a trial.")
    ] = SearchOptions.steps,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="The longest that one run may take.")
    ] = SearchOptions.timeout,
    ddp: Annotated[bool, Option("--ddp", help="Add DistributedDataParallel's memory.")] = False,
    fastest: Annotated[
        bool, Option("--fastest", help="Time a few batches, and take the quickest.")
    ] = False,
) -> SearchOptions:
    return SearchOptions(**locals())


def bucketing(
    buckets: Annotated[
        str | None,
        Option(metavar="LENGTHS", help="A batch for each length: 5,10,20 or pairs 5:60,10:120."),
    ] = None,
    sample_rate: Annotated[
        int | None, Option(metavar="HZ", help="Bucket lengths are seconds of audio at this rate.")
    ] = None,
    ratio: Annotated[
        float | None, Option(metavar="F", help="Output tokens for each second (12) or token (1).")
    ] = None,
) -> Arguments:
    return locals()


Searching = Annotated[SearchOptions, searching]
Bucketing = Annotated[Arguments, bucketing]
Results = Annotated[
    Path | None, Option(metavar="FILE", help="Save every trial as JSON, as it ends.")
]


def trial_table(results: Path | None, to_stderr: bool) -> Callable[[Trial], None]:
    """A callback that shows each trial as it ends, and keeps the results file current."""
    trials: list[Trial] = []
    if results and results.exists() and not _holds_trials(results):
        raise GpufitError(
            "this file holds something other than trials", "Name another.", file=results
        )

    def show(trial: Trial) -> None:
        if not trials:
            say(("trial    batch    peak MiB   s/step  outcome", "bold"), to_stderr=to_stderr)
        trials.append(trial)
        peak = f"{trial.peak_mib:,.1f}" if trial.peak_mib else ""
        seconds = f"{trial.seconds_per_step:.3f}" if trial.seconds_per_step else ""
        outcome = _OUTCOMES.get(trial.outcome, (trial.outcome, "yellow"))
        row = f"{len(trials):5}  {trial.batch:7,}  {peak:>10}  {seconds:>7}  "
        say(row, outcome, " (timed)" if trial.timed else "", to_stderr=to_stderr)
        save_results(results, {"trials": trials})

    save_results(results, {"trials": trials})
    return show


def save_results(path: Path | None, results: object) -> None:
    try:
        if path:
            path.write_text(to_json(results), encoding="utf-8")
    except OSError as error:
        message = f"the results cannot be written: {error.strerror}"
        raise GpufitError(message, "Correct --results.", file=path) from None


def _holds_trials(path: Path) -> bool:
    try:
        return not path.stat().st_size or b'"trials": [' in path.read_bytes()
    except OSError:
        return False

from __future__ import annotations

from typing import Annotated

from typer import Option

import gpufit
from gpufit.cli import options, render, trials
from gpufit.cli.output import (
    Piece,
    print_json,
    quoted,
    say,
    say_table,
    say_wrapped,
    showing_progress,
)
from gpufit.planning.plan import LEVERS, OPT_IN

EXAMPLES = options.examples(
    "gpufit optimize config.json --target-vram 5500",
    "gpufit optimize train.yaml --gpu 4050 --keep seq-len --diff",
)


def planning(
    keep: Annotated[
        list[str] | None, Option(metavar="LEVER", help=f"Never change: {', '.join(LEVERS)}.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(
            metavar="LEVER",
            help=f"Permit {', '.join(OPT_IN)}; or, under the rules, seq-len and layers.",
        ),
    ] = None,
    strategy: Annotated[
        str, Option(metavar="auto|rules", help="Trace the model if possible, or use rules only.")
    ] = "auto",
    batch_factor: Annotated[
        float | None, Option(metavar="F", help="What the rules multiply the batch by (0.5).")
    ] = None,
) -> options.Arguments:
    return locals() | {"keep": keep or (), "allow": allow or ()}


def run(
    config: options.Config,
    *,
    gpu: options.Gpu = None,
    budget: options.Budget,
    levers: Annotated[options.Arguments, planning],
    output: Annotated[
        str | None, Option("--output", "-o", metavar="PATH", help="Write the copy here.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Write nothing.")] = False,
    diff: Annotated[bool, Option("--diff", help="Show the changed lines.")] = False,
    apply: Annotated[bool, Option("--apply", help="Also put the copy in place.")] = False,
    backup: options.Backup = True,
    force: Annotated[bool, Option("--force", help="Overwrite a copy that was edited.")] = False,
    reading: options.Reading,
    model: options.Model,
    search: Annotated[
        bool, Option("--search", help="Prove the fit by real steps, with the options below.")
    ] = False,
    searching: trials.Searching,
    bucketing: trials.Bucketing,
    results: trials.Results = None,
    as_json: options.Json = False,
) -> int:
    """Write a copy of a config that fits the GPU."""
    if apply and dry_run:
        raise gpufit.GpufitError("--apply and --dry-run contradict each other", "Drop one.")
    if not search and (results or searching != gpufit.SearchOptions()):
        raise gpufit.GpufitError("an option for trials was given without --search", "Add --search.")
    on_trial = trials.trial_table(results, to_stderr=as_json)
    with showing_progress(spinner=not search) as progress:
        result = gpufit.optimize(
            config,
            gpu=gpu,
            output=output,
            dry_run=dry_run,
            force=force,
            search=searching if search else None,
            progress=progress,
            on_trial=on_trial,
            **(budget | levers | reading | model | bucketing),
        )
    if not as_json:
        _show(result, diff)
    applied = None
    if apply and result.output:
        applied = gpufit.apply(result.output, backup=backup, force=force)
    if as_json:
        print_json({**vars(result), "applied": applied})
    elif applied:
        render.applied(applied)
    elif result.output:
        say(f"Wrote {quoted(result.output)}")
        advice = "Use it as it is," if result.verdict == "fits" else "Try it,"
        say(f"{advice} or put it in place with: gpufit apply --backup")
    else:
        say("Nothing was written (--dry-run)." if dry_run else "Nothing was written.")
    return 1 if result.verdict == "too_big" else 0


def _show(result: gpufit.Optimization, diff: bool) -> None:
    if result.trials:
        say()
    render.heading(result)
    _show_sizes(result)
    say()
    if result.advice:
        say(("No permitted change makes it fit.", "bold red"))
        say_wrapped("  - ", result.advice)
    elif result.changes:
        say_table([_row(change, result) for change in result.changes], right=[1])
    else:
        say("  Nothing needs to change." if result.verdict == "fits" else "  Nothing was changed.")
    if result.memory and not result.advice:
        say()
        say(("At the peak:", "bold"))
        render.breakdown(result.memory)
    render.caveats(result)
    if diff and result.diff:
        say()
        for line in result.diff.splitlines():
            say((line.expandtabs(), {"+": "green", "-": "red"}.get(line[:1], "")))
    say()


def _show_sizes(result: gpufit.Optimization) -> None:
    before, after = result.before, result.memory
    if not before or not after:
        say("  ", f"needs {after.required_mib:,} MiB: " if after else "", render.verdict(result))
        return
    largest = max(before.required_mib, after.required_mib)

    def row(name: str, size: int, verdict: Piece) -> list[Piece]:
        return [name, render.bar(size, largest), f"{size:,} MiB", verdict]

    rows = [row("after" if result.changes else "needs", after.required_mib, render.verdict(result))]
    if result.changes:
        too_big = before.required_mib > result.budget_mib
        rows.insert(0, row("before", before.required_mib, ("too big" if too_big else "", "red")))
    say_table(rows, right=[2])


def _row(change: gpufit.Change, result: gpufit.Optimization) -> list[Piece]:
    saving = change.saves_mib or 0
    remarks = [
        f"{'saves' if saving > 0 else 'costs'} {abs(saving):,} MiB" if saving else "",
        change.reason,
        "changes the experiment" if change.affects == "experiment" and change.reason else "",
    ]
    return [
        change.key if change.file == result.config else f"{change.file.name}: {change.key}",
        render.value(change.old, "unset"),
        f"{render.arrow()} {render.value(change.new, 'removed')}",
        (", ".join(filter(None, remarks)), "yellow" if change.affects == "experiment" else ""),
    ]

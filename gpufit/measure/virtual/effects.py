"""A lever is proved by its effect: find the edits that the program ignores, or fails with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from gpufit.config.step import Step
from gpufit.core.text import spelled
from gpufit.dialects.dialect import Setup
from gpufit.documents import REMOVE, KeyPath, dotted
from gpufit.estimation.trace import Trace
from gpufit.measure.virtual import limits
from gpufit.measure.virtual.evaluator import VirtualEvaluator
from gpufit.measure.virtual.history import Record, family_of
from gpufit.measure.virtual.limits import Limit
from gpufit.measure.virtual.runner import ProgramError
from gpufit.measure.virtual.scaling import last_step_of
from gpufit.planning.levers import batch


def limits_of_plan(
    evaluator: VirtualEvaluator, start: Setup, steps: Iterable[Step]
) -> Iterator[Limit]:
    """Yields a limit for each step that does not do what the plan counts on.

    The steps go in the order of the table of changes, whose savings need the same runs.
    """
    after = start
    for step in sorted(steps, key=lambda step: step.lever != batch.LEVER.name):
        before, after = after, after.edited(step.edits)
        with suppress(ProgramError):  # the plan as a whole may still run
            old, new = evaluator.history.run(before), evaluator.history.run(after)
            if before.settings.micro_batch != after.settings.micro_batch:
                yield from limits_of_batch(evaluator, old, new)
            elif _trace(old) != _trace(new):
                continue
            elif step.lever != batch.LEVER.name:
                yield limits.without_lever(step.lever, _unread(before, step.edits))
            elif new.seen.findings.evaluated:
                yield limits.without_eval_batch(_unread(before, step.edits))


def limits_of_batch(evaluator: VirtualEvaluator, old: Record, new: Record) -> Iterator[Limit]:
    """From two runs with different micro-batches."""
    run, keys = evaluator.history.run, old.setup.keys
    if _take_one_batch(old, new):
        # Both batches may also be larger than the whole dataset.
        least = batch.at_size(new.setup, batch.all_sizes(new.setup)[0])
        if _take_one_batch(old, run(least)):
            key = keys.of("micro_batch") or keys.of("global_batch")
            yield limits.without_batch(_unread(old.setup, [key] if key else []))
        return
    if old.setup.settings.accumulation == new.setup.settings.accumulation:
        return
    if old.setup.settings.batch_affects_results and not keys.slot("accumulation"):
        return  # the framework accumulates as it likes, and the change is marked already
    name = keys.name("accumulation" if keys.slot("accumulation") else "global_batch")
    if _divides_batch(old) or _divides_batch(new):
        remedy = f"With --key global_batch={keys.name('micro_batch')}, only {name} is raised."
        yield limits.without_accumulation(f"the program splits its batch by {name}", remedy)
        return
    if len({record.accumulation for record in evaluator.records}) == 1:  # all were run as two
        run(batch.at_size(new.setup, new.setup.settings.micro_batch, most_passes=1))
    if len({record.seen.findings.passes_per_step for record in evaluator.records}) == 1:
        yield limits.without_accumulation(f"the program does not read {name}")


def limits_of_lever(
    evaluator: VirtualEvaluator, start: Setup, step: Step, insist: bool
) -> Iterator[Limit]:
    """From the runs that tried a step which the plan does without. `insist` allows one more."""
    history = evaluator.history
    tried = [record for record in evaluator.records if _has(record.setup, step)]
    if not tried and any(_has(setup, step) for setup, _ in evaluator.failures):
        try:
            history.run(start.edited(step.edits))
        except ProgramError as error:
            yield limits.without_lever(step.lever, failure_warning(start, step.edits, error))
    undone = {key: start.config.get(key) if start.config.has(key) else REMOVE for key in step.edits}
    pairs = [(record, record.setup.edited(undone)) for record in tried]
    if insist and pairs:
        with suppress(ProgramError):
            history.run(pairs[-1][1])
    for record, without in pairs:
        if any(
            _runs_alike(record, other) for other in history.families.get(family_of(without), [])
        ):
            yield limits.without_lever(step.lever, _unread(start, step.edits))
            return


def shows_pass_size(record: Record) -> bool:
    """Whether a run settles if the file's batch is that of one pass, or of a whole step."""
    is_of_one_pass = record.setup.settings.micro_batch in _input_rows(record)
    return record.accumulation > 1 and (is_of_one_pass or _divides_batch(record))


def failure_warning(start: Setup, edits: Mapping[KeyPath, object], error: ProgramError) -> str:
    values = [
        f"{_name(start, key)}: {spelled(None if new is REMOVE else new, 'unset')}"
        for key, new in edits.items()
    ]
    return f"With {', '.join(values)} the program fails, so that is not offered: {error.last_line}"


def _unread(setup: Setup, keys: Iterable[KeyPath]) -> str:
    names = " or ".join(_name(setup, key) for key in keys)
    return f"The program does not read {names}: a change made no difference to the run."


def _name(setup: Setup, key: KeyPath) -> str:
    return dotted(setup.config.home(key)[1])


def _has(setup: Setup, step: Step) -> bool:
    return all(setup.config.edits.get(key) == new for key, new in step.edits.items())


def _trace(record: Record) -> Trace:
    return record.seen.findings.trace


def _take_one_batch(one: Record, other: Record) -> bool:
    """Accumulation adds sizes of its own: those of the gradients that wait to be added."""
    fewer, more = sorted(map(_step_sizes, (one, other)), key=len)
    return fewer <= more and one.seen.findings.input_shapes == other.seen.findings.input_shapes


def _step_sizes(record: Record) -> set[int]:
    trace = _trace(record)
    blocks = last_step_of(trace)
    return {trace.sizes[b] for b in blocks if trace.categories[b] in ("activations", "inputs")}


def _divides_batch(record: Record) -> bool:
    """Whether the batch in the file is the whole step's, and each pass takes a share of it."""
    rows, size = _input_rows(record), record.setup.settings.micro_batch
    return size not in rows and max(size // record.accumulation, 1) in rows


def _input_rows(record: Record) -> set[int]:
    return {shape[0] for shape in record.seen.findings.input_shapes if shape}


def _runs_alike(one: Record, other: Record) -> bool:
    """Whether two runs differ in no more than their batch sizes account for."""
    has_same_batch = one.setup.settings.micro_batch == other.setup.settings.micro_batch
    if has_same_batch and not _take_one_batch(one, other):
        return False
    return _outline(_trace(one)) == _outline(_trace(other))


def _outline(trace: Trace) -> object:
    state = Counter(
        (use, size)
        for use, size in zip(trace.categories, trace.sizes, strict=True)
        if use in ("weights", "optimizer")
    )
    return state, [trace.categories[block] for block in last_step_of(trace)]

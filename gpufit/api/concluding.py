"""From a plan to its text and its verdict."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from gpufit.api.assessor import Assessor
from gpufit.api.changes import list_changes, relinking, side_effects
from gpufit.api.diffs import unified_diff
from gpufit.api.finder import Finder
from gpufit.api.job import Outcome
from gpufit.api.measuring import measured_estimate
from gpufit.api.opening import checked
from gpufit.api.results import Estimate, Optimization
from gpufit.api.writing import Written, written
from gpufit.config.dialect import Dialect


@dataclass(frozen=True)
class Conclusion:
    """For one target. Nothing has been written yet."""

    result: Optimization
    assessor: Assessor
    new: Written | None  # None where nothing fits
    traced: dict[str, Dialect]  # of "before" and "after", those that a trace describes


def conclude(original: Dialect, before: Estimate, outcome: Outcome, finder: Finder) -> Conclusion:
    assessor, bench, plan = finder.assessor, finder.bench, outcome.plan
    trials = bench.trials if bench else []
    result = partial(Optimization, before=before.memory, output=None, trials=trials)
    traced = {"before": original} if before.memory and not outcome.run else {}
    if plan is None:
        failed = replace(before, verdict="too_big")
        if bench:
            assumptions, warnings = bench.notes(original)
            failed = replace(failed, basis="measured", assumptions=assumptions, warnings=warnings)
        refusal = result(**vars(failed), changes=[], diff="", advice=outcome.remarks)
        return Conclusion(refusal, assessor, None, traced)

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
    changes = list_changes(original, plan, assessor if traced else None)
    optimization = result(
        **vars(replace(after, warnings=list(dict.fromkeys(warnings)))),
        changes=changes + relinking(original.source, new, changes),
        diff=unified_diff(original.source, new),
        advice=[],
    )
    if traced and changes and after.memory:
        traced["after"] = reread
    return Conclusion(optimization, assessor, new if after.verdict != "too_big" else None, traced)

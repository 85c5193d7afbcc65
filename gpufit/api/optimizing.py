"""gpufit.optimize"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from gpufit import storage
from gpufit.api.assessor import Assessor, Progress, tracing
from gpufit.api.changes import list_changes, relinking, unified_diff
from gpufit.api.job import Job
from gpufit.api.opening import checked, open_config, with_model
from gpufit.api.project import project_choices
from gpufit.api.results import Estimate, Optimization
from gpufit.api.writing import output_path, written
from gpufit.configs.hints import check_name
from gpufit.devices import resolve_target
from gpufit.errors import GpufitError
from gpufit.models.lookup import models_directory
from gpufit.planning.plan import Levers


def optimize(
    config: str | Path,
    *,
    target_vram: int | str | None = None,
    gpu: str | Path | None = None,
    device: int | None = None,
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
    progress: Progress | None = None,
) -> Optimization:
    """Write the nearest config that fits, beside the original.

    The arguments are those of `estimate` and the command's options. Where nothing fits, the
    verdict is "too_big", nothing is written, and `advice` says what would help.
    """
    check_name(strategy, ("auto", "rules"), "--strategy")
    if batch_factor is not None and not 0 < batch_factor <= 1:
        raise GpufitError(f"--batch-factor is {batch_factor}", "Give a number above 0, up to 1.")
    levers = Levers.parse(keep, allow).over(project_choices(Path(config)).levers)
    original = checked(open_config(config, values, keys, dialect, workload))
    target = resolve_target(
        target_vram=target_vram, gpu=gpu, device=device, memory_fraction=memory_fraction
    )
    old = original.source.document
    path = output_path(old.path, output, target.slug)
    with tracing(progress) as estimator:
        assessor = Assessor(target, estimator)
        if strategy == "rules":
            before = assessor.unverified(original, "Not traced, since --strategy is rules.")
        else:
            original = with_model(original, models_directory(models_dir))
            before = assessor.estimate(original)
        job = Job(assessor, levers, storage.was_optimized(old.path, old.raw, target.slug))
        outcome = job.by_traces(original) if before.memory else job.by_rules(original, batch_factor)
        if outcome.plan is None:
            return _result(replace(before, verdict="too_big"), before, advice=outcome.remarks)

        # The verdict is about the text that is written, so that text is read again.
        new = written(outcome.plan.config.source, target.slug)
        reread = checked(type(original)(new.source))
        if before.memory:
            after = assessor.estimate(reread)
        else:
            after = assessor.unverified(reread, before.warnings[0])
        changes = list_changes(original, outcome.plan, assessor if before.memory else None)

    storage_warnings: tuple[str, ...] = ()
    if not dry_run:
        storage_warnings = storage.save_copy(
            old.path,
            old.raw,
            path,
            new.source.document.raw,
            target=target.slug,
            force=force,
            companions={new.companion.path: new.companion.raw} if new.companion else {},
        )
    cautions = [warning for step in outcome.plan.steps for warning in step.warnings]
    warnings = [*after.warnings, *original.overruled(), *outcome.remarks, *cautions]
    return replace(
        _result(after, before),
        warnings=list(dict.fromkeys([*warnings, *storage_warnings])),
        output=None if dry_run else path,
        changes=changes + relinking(original.source, new, changes),
        diff=unified_diff(original.source, new),
    )


def _result(after: Estimate, before: Estimate, advice: Iterable[str] = ()) -> Optimization:
    return Optimization(
        **vars(after), before=before.memory, output=None, changes=[], diff="", advice=list(advice)
    )

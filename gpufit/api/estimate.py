"""gpufit.estimate"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, overload

from gpufit.config.hints import Hints
from gpufit.core.results import Estimate
from gpufit.devices.targets import OneGpu, SeveralGpus, TargetOptions
from gpufit.dialects.load import checked, load_setup, with_model
from gpufit.estimation.evaluator import Progress, TraceEvaluator, tracing
from gpufit.planning.project import project_choices
from gpufit.planning.result import estimate_of


@overload
def estimate(config: str | Path, *, gpu: OneGpu = None, **options: Any) -> Estimate: ...
@overload
def estimate(config: str | Path, *, gpu: SeveralGpus, **options: Any) -> list[Estimate]: ...
def estimate(  # type: ignore[misc]  # it names the options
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
    progress: Progress | None = None,
) -> Estimate | list[Estimate]:
    """Whether a config fits, and where its memory goes. A list of GPUs gives a list.

    The arguments are the command's options; `values` is --set and `keys` is --key.
    `progress` is called with a line of text before each trace.
    """
    hints = Hints.parse(values, keys, dialect, workload)
    setup = checked(load_setup(config, hints, project_choices(config).hints))
    choice = TargetOptions(target_vram, gpu, device, memory_fraction)
    targets, results = choice.targets(), []
    setup = with_model(setup, models_dir)
    with tracing(progress) as estimator:
        for target in targets:
            placed = setup.on(target.hardware)
            found = TraceEvaluator(target, estimator).assess_in_full(placed)
            results.append(estimate_of(placed, target, found, placed.keys.overruled()))
    return results if choice.is_several else results[0]

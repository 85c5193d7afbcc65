"""gpufit.estimate"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from gpufit.api.assessor import Assessor, Progress, tracing
from gpufit.api.opening import checked, open_config, with_model
from gpufit.api.placing import OneGpu, Placing, SeveralGpus
from gpufit.api.results import Estimate
from gpufit.models.lookup import models_directory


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
    read = checked(open_config(config, values, keys, dialect, workload))
    placing = Placing(target_vram, gpu, device, memory_fraction)
    targets = placing.targets()
    read = with_model(read, models_directory(models_dir))
    with tracing(progress) as estimator:
        found = [Assessor(target, estimator).estimate(read) for target in targets]
    results = [replace(result, warnings=[*result.warnings, *read.overruled()]) for result in found]
    return results if placing.is_several else results[0]

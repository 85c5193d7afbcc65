"""gpufit.estimate"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpufit.api.assessor import Assessor, Progress, tracing
from gpufit.api.opening import checked, open_config, with_model
from gpufit.api.placing import gpu_index
from gpufit.api.results import Estimate
from gpufit.devices import resolve_target
from gpufit.models.lookup import models_directory


def estimate(
    config: str | Path,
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
    progress: Progress | None = None,
) -> Estimate:
    """Whether a config fits, and where its memory goes.

    The arguments are the command's options; `values` is --set and `keys` is --key.
    `progress` is called with a line of text before each trace.
    """
    read = checked(open_config(config, values, keys, dialect, workload))
    target = resolve_target(
        target_vram=target_vram, gpu=gpu, device=gpu_index(device), memory_fraction=memory_fraction
    )
    read = with_model(read, models_directory(models_dir))
    with tracing(progress) as estimator:
        result = Assessor(target, estimator).estimate(read)
    return replace(result, warnings=[*result.warnings, *read.overruled()])

"""gpufit.estimate"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, overload

from gpufit.config.hints import Hints
from gpufit.core.errors import GpufitError
from gpufit.core.results import Estimate
from gpufit.devices import Target
from gpufit.devices.oom_message import OomSource
from gpufit.devices.targets import OneGpu, SeveralGpus, TargetOptions
from gpufit.dialects.load import checked, load_setup, with_model
from gpufit.estimation.evaluator import Progress, TraceEvaluator, tracing
from gpufit.measure.options import TIMEOUT_SECONDS, VirtualOptions
from gpufit.planning.project import project_choices
from gpufit.planning.result import estimate_of

Input = str | Path | list[str] | tuple[str, ...]


@overload
def estimate(config: Input, *, gpu: OneGpu = None, **options: Any) -> Estimate: ...
@overload
def estimate(config: Input, *, gpu: SeveralGpus, **options: Any) -> list[Estimate]: ...
def estimate(  # type: ignore[misc]  # it names the options
    config: Input,
    *,
    target_vram: int | str | None = None,
    gpu: OneGpu | SeveralGpus = None,
    device: int | str | None = None,
    memory_fraction: float | None = None,
    error: OomSource | None = None,
    values: Mapping[str, object] | None = None,
    keys: Mapping[str, str] | None = None,
    dialect: str | None = None,
    models_dir: str | Path | None = None,
    workload: str | None = None,
    run: str | Sequence[str] | None = None,
    virtual: bool = False,
    online: bool = False,
    num_gpus: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
    progress: Progress | None = None,
) -> Estimate | list[Estimate]:
    """Whether a config fits, and where its memory goes. A list of GPUs gives a list.

    The arguments are the command's options; `values` is --set and `keys` is --key. With
    `virtual`, `config` is a script or the words of a command. `progress` is called with a line
    of text before each trace, and at each stage of a virtual run. `error` is an
    out-of-memory message: its text, the path of a log, or the exception itself.
    """
    hints = Hints.parse(values, keys, dialect, workload)
    choice = TargetOptions(target_vram, gpu, device, memory_fraction, error)
    options = VirtualOptions(online, num_gpus, timeout, models_dir, progress)
    if virtual and run is not None:
        raise GpufitError("--virtual and --run each name what to run", "Drop one.")
    if virtual:
        from gpufit.measure.virtual.estimate import estimate_command  # slow to import

        words = config if isinstance(config, list | tuple) else [config]
        results = estimate_command([*map(str, words)], hints, choice.targets(), options)
    elif isinstance(config, list | tuple):
        raise GpufitError("a command is run only with --virtual", "Add --virtual before the --.")
    else:
        results = _of_config(Path(config), hints, choice, run, options)
    return results if choice.is_several else results[0]


def _of_config(
    path: Path,
    hints: Hints,
    choice: TargetOptions,
    run: str | Sequence[str] | None,
    options: VirtualOptions,
) -> list[Estimate]:
    setup = load_setup(path, hints, project_choices(path).hints)
    modelled = cache(partial(with_model, setup, options.models_dir, options.progress))

    def by_traces(target: Target) -> Estimate:
        placed = modelled().on(target.hardware)
        found = TraceEvaluator(target, estimator).assess_in_full(placed)
        return estimate_of(placed, target, found, placed.keys.overruled())

    with tracing(options.progress) as estimator:
        if run is not None:
            from gpufit.measure.virtual.estimate import estimate_config  # slow to import

            return estimate_config(setup, run, choice.targets(), options, by_traces)
        options.check_unused()
        checked(setup)
        return [by_traces(target) for target in choice.targets()]

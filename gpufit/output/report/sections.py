"""Gather what the report shows beyond a result, and write it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from gpufit.config.config import Config
from gpufit.core.errors import GpufitError
from gpufit.core.redaction import secrets_in
from gpufit.core.units import MIB, to_mib
from gpufit.dialects.dialect import Setup
from gpufit.estimation.footprint import Footprint
from gpufit.estimation.timeline import timeline
from gpufit.output.paths import check_free, save
from gpufit.output.report import charts
from gpufit.output.report.page import Section, is_untouched, render
from gpufit.planning.levers import batch
from gpufit.planning.result import Conclusion

MOST_BATCHES = 7

FootprintOf = Callable[[Setup], Footprint]


def report_path(report: str | Path, configs: list[Path], force: bool) -> Path:
    path = Path(report)
    is_config = path.resolve() in [config.resolve() for config in configs]
    if is_config or path.suffix.lower() not in (".html", ".htm"):
        raise GpufitError(
            "a report needs an HTML file of its own", "End --report in .html.", file=path
        )
    check_free(path, force, is_untouched)
    return path


def write_report(
    path: Path, conclusions: list[Conclusion], original: Config, footprints: list[FootprintOf]
) -> None:
    """`footprints` has, for each conclusion, the source of its charts."""
    sections = list(map(_section, conclusions, footprints))
    save(path, render(sections, list(secrets_in(original.data))))


def _section(conclusion: Conclusion, footprint_of: FootprintOf) -> Section:
    result, setups = conclusion.result, conclusion.traced
    if not setups:
        return Section(result)
    steps = {}
    for name, setup in setups.items():
        footprint = footprint_of(setup)
        step = timeline(footprint)
        layers = {part: [size / MIB for size in sizes] for part, sizes in step.parts.items()}
        title = name.title() if result.changes else "Needs"
        caption = f"{title}: {to_mib(footprint.required_bytes):,} MiB"
        steps[caption] = charts.stacked(layers, step.training_share, result.budget_mib)
    own = {name: setup.settings.micro_batch for name, setup in setups.items()}
    # A curve takes several traces, so only the last config gets one, and the other its own point.
    batches = {name: [size] for name, size in own.items()} | {list(own)[-1]: _batches(own.values())}
    lines = {name: _by_batch(setup, batches[name], footprint_of) for name, setup in setups.items()}
    return Section(result, steps, charts.curves(lines, result.budget_mib), own)


def _batches(own: Collection[int]) -> list[int]:
    """The configs' own, and powers of two around them that are not too close to those."""
    powers = [1 << n for n in range(max(*own, 4 * min(own)).bit_length())]
    spread = powers[:: -(-len(powers) // MOST_BATCHES)]
    return sorted({*own, *(n for n in spread if all(max(n / o, o / n) > 1.4 for o in own))})


def _by_batch(setup: Setup, sizes: Sequence[int], footprint_of: FootprintOf) -> dict[int, int]:
    required = {}
    for size in sizes:
        with suppress(GpufitError):  # a size that the file or the model cannot have is left out
            sized = setup if size == setup.settings.micro_batch else batch.at_size(setup, size)
            footprint = footprint_of(sized)
            required[sized.settings.micro_batch] = to_mib(footprint.required_bytes)
    return required

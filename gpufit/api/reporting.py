"""Gather what the report shows beyond a result, and write it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from gpufit.api.assessor import Assessor
from gpufit.api.concluding import Conclusion
from gpufit.api.results import Optimization
from gpufit.api.writing import check_free, save
from gpufit.config.dialect import Dialect
from gpufit.config.source import Source
from gpufit.core.errors import GpufitError
from gpufit.core.redaction import secrets_in
from gpufit.core.units import MIB, to_mib
from gpufit.estimation.timeline import timeline
from gpufit.output.report import charts
from gpufit.output.report.page import Section, is_untouched, render

MOST_BATCHES = 7


def report_path(report: str | Path, configs: list[Path], force: bool) -> Path:
    path = Path(report)
    is_config = path.resolve() in [config.resolve() for config in configs]
    if is_config or path.suffix.lower() not in (".html", ".htm"):
        raise GpufitError(
            "a report needs an HTML file of its own", "End --report in .html.", file=path
        )
    check_free(path, force, is_untouched)
    return path


def write_report(path: Path, ends: list[Conclusion], original: Source) -> None:
    sections = [_section(end.result, end.traced, end.assessor) for end in ends]
    save(path, render(sections, list(secrets_in(original.data))))


def _section(result: Optimization, configs: dict[str, Dialect], assessor: Assessor) -> Section:
    if not configs:
        return Section(result)
    steps = {}
    for name, config in configs.items():
        footprint = assessor.footprint(config)
        step = timeline(footprint)
        layers = {part: [size / MIB for size in sizes] for part, sizes in step.parts.items()}
        title = name.title() if result.changes else "Needs"
        caption = f"{title}: {to_mib(footprint.required_bytes):,} MiB"
        steps[caption] = charts.stacked(layers, step.training_share, result.budget_mib)
    own = {name: config.micro_batch for name, config in configs.items()}
    # A curve takes several traces, so only the last config gets one, and the other its own point.
    batches = {name: [size] for name, size in own.items()} | {list(own)[-1]: _batches(own.values())}
    lines = {name: _by_batch(config, batches[name], assessor) for name, config in configs.items()}
    return Section(result, steps, charts.curves(lines, result.budget_mib), own)


def _batches(own: Collection[int]) -> list[int]:
    """The configs' own, and powers of two around them that are not too close to those."""
    powers = [1 << n for n in range(max(*own, 4 * min(own)).bit_length())]
    spread = powers[:: -(-len(powers) // MOST_BATCHES)]
    return sorted({*own, *(n for n in spread if all(max(n / o, o / n) > 1.4 for o in own))})


def _by_batch(config: Dialect, batches: Sequence[int], assessor: Assessor) -> dict[int, int]:
    required = {}
    for batch in batches:
        with suppress(GpufitError):  # a size that the file or the model cannot have is left out
            sized = config if batch == config.micro_batch else config.at_batch(batch)
            required[sized.micro_batch] = to_mib(assessor.footprint(sized).required_bytes)
    return required

"""Put rows to `gpufit.estimate`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import gpufit
from gpufit.estimation.tracer import one_worker
from published.frameworks import framework_question
from published.loops import loop_question
from published.machines import releases_of, target_of, write_metadata
from published.question import Question, write_config
from published.rows import Row, UnreachableError, group_of

_MEASURED = ("measured_mib", "also_measured", "reported")


@dataclass(frozen=True)
class Answer:
    row: Row
    verdict: str  # gpufit's, or "not reached"
    memory: gpufit.Memory | None
    reason: str  # why there is neither a "fits" nor a "too_big"

    @property
    def predicted_mib(self) -> float | None:
        """gpufit's figure in the row's metric, or in the first that an unstated one may be."""
        if self.memory is None:
            return None
        metric = self.row.get("metric") or "allocated"
        if "allocated" in metric:
            return self.memory.allocated_mib
        if "reserved" in metric or "nvml" in metric:
            return self.memory.reserved_mib
        if "smi" in metric:
            context_mib = self.row.get("context_mib") or self.memory.context_mib
            return self.memory.reserved_mib + context_mib
        return self.memory.allocated_mib

    @property
    def error(self) -> float | None:
        return percent_error(self.predicted_mib, self.row)


def percent_error(predicted_mib: float | None, row: Row) -> float | None:
    if predicted_mib is None or not row.get("measured_mib"):
        return None
    return 100 * (predicted_mib / row["measured_mib"] - 1)


def answers(
    rows: list[Row], data: Path, models: Path, show: Callable[[Answer], None]
) -> Iterator[Answer]:
    """Yield an answer for each row. gpufit reads a release once, so each set gets a process."""
    for releases, alike in groupby(rows, releases_of):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            task = process.submit(_answers_under, releases, list(alike), data, models, show)
            yield from task.result()


def _answers_under(
    releases: dict[str, str],
    rows: list[Row],
    data: Path,
    models: Path,
    show: Callable[[Answer], None],
) -> list[Answer]:
    found = []
    with TemporaryDirectory() as packages, one_worker():
        write_metadata(releases, Path(packages))
        sys.path.insert(0, packages)
        for row in rows:
            with TemporaryDirectory() as scratch:
                found.append(_answer(row, data, models, Path(scratch)))
            show(found[-1])
    return found


def _answer(row: Row, data: Path, models: Path, scratch: Path) -> Answer:
    unmeasured = {name: value for name, value in row.items() if name not in _MEASURED}
    try:
        question = _question(unmeasured, data, models, scratch)
        target = target_of(unmeasured, scratch)
    except UnreachableError as error:
        return Answer(row, "not reached", None, str(error))
    except (LookupError, OSError) as error:
        return Answer(row, "not reached", None, f"the row could not be read ({error!r})")
    try:
        result = gpufit.estimate(
            question.config,
            values=question.values,
            workload=question.workload,
            models_dir=models,
            **target,
        )
    except gpufit.GpufitError as error:
        return Answer(row, "not reached", None, error.message)
    reason = " ".join(result.warnings[:1]) if result.verdict == "unverified" else ""
    return Answer(row, result.verdict, result.memory, reason)


def _question(row: Row, data: Path, models: Path, scratch: Path) -> Question:
    if group_of(row) == "restated":
        return Question(write_config(row["config"], scratch), row["set"])
    if group_of(row) == "configs":
        return framework_question(row, data, models, scratch)
    return loop_question(row, data, models, scratch)

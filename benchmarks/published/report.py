"""Compare predictions with measurements. Only this file reads a measured figure."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from published.habits import Row
from published.runs import card_of

# The most that the median error and the worst under-estimate may be, in per cent.
EXACT, OTHERS, STAND_INS = "Grade A, metric allocated", "All others", "LitGPT and torchtune"
TARGETS = {EXACT: (1, 5), OTHERS: (4, 12), STAND_INS: (6, 15)}


@dataclass(frozen=True)
class Prediction:
    row: Row
    predicted_mib: float  # in the row's own metric
    required_mib: float
    context_mib: float
    lasts: bool | None  # a longer replay runs in what is required, and in any more; None: untried

    @property
    def error(self) -> float:
        return 100 * (self.predicted_mib / float(self.row["measured_mib"]) - 1)

    @property
    def allowed_mib(self) -> float:
        """What gpufit sets aside for torch's allocator."""
        return self.required_mib - self.context_mib

    @property
    def refused(self) -> bool:
        total_mib = card_of(self.row).total_mib
        return total_mib is not None and self.required_mib > total_mib

    def measured(self, metric: str) -> float | None:
        if self.row.get("metric") == metric:
            return self.row.get("measured_mib")
        others: dict[str, float] = self.row.get("also_measured") or {}
        return others.get(f"{metric}_mib")


def report(rows: list[Row], predictions: list[Prediction], peers: Path) -> Iterator[str]:
    measured = [p for p in predictions if p.row.get("measured_mib")]
    if scored := [p for p in measured if _counts(p.row)]:
        wanted = sum(_counts(row) for row in rows if row.get("measured_mib"))
        yield f"\nCovered: {len(scored)} of {wanted} rows of grade A or B without compile.\n"
        yield from _by_target(scored)
        yield ""
        yield from _by_source(scored, _peer_errors(peers))
    if measured:
        yield ""
        yield from _safety(measured)
    if tried := [p.lasts for p in predictions if p.lasts is not None]:
        yield f"A longer replay fails in what is required: {tried.count(False)} of {len(tried)}"
    if failed := [p for p in predictions if ran_out(p.row)]:
        wrong = [p.row["id"] for p in failed if not p.refused]
        yield f"Ran out of memory, yet said to fit: {len(wrong)} of {len(failed)} {wrong or ''}"


def ran_out(row: Row) -> bool:
    return row.get("metric") in ("oom", None) and not row.get("measured_mib")


def _counts(row: Row) -> bool:
    return row.get("grade") in ("A", "B") and not row.get("compile")


def _group(row: Row) -> str:
    if row.get("framework") in ("litgpt", "torchtune"):
        return STAND_INS
    return EXACT if (row["grade"], row["metric"]) == ("A", "max_memory_allocated") else OTHERS


def _summary(errors: list[float]) -> tuple[float, float]:
    """The median error and the worst under-estimate."""
    return median(map(abs, errors)), max(0, -min(errors))


def _by_target(scored: list[Prediction]) -> Iterator[str]:
    yield "| Rows | Runs | Median error | Worst under-estimate | Target |\n|---|---|---|---|---|"
    for group, (most_typical, most_under) in TARGETS.items():
        if errors := [p.error for p in scored if _group(p.row) == group]:
            typical, under = _summary(errors)
            verdict = "met" if typical <= most_typical and under <= most_under else "missed"
            target = f"{most_typical}% and {most_under}%: {verdict}"
            yield f"| {group} | {len(errors)} | {typical:.1f}% | {under:.1f}% | {target} |"


def _by_source(scored: list[Prediction], peers: dict[str, dict[str, float]]) -> Iterator[str]:
    yield "The median error, its range, and the number of runs:\n"
    yield "| " + " | ".join(["Source", "gpufit", *peers]) + " |\n" + "|---" * (len(peers) + 2) + "|"
    for source in sorted({p.row["source_repo"] for p in scored}, key=str.lower):
        ours = {p.row["id"]: p.error for p in scored if p.row["source_repo"] == source}
        cells = [
            _cell([errors[name] for name in ours if name in errors])
            for errors in (ours, *peers.values())
        ]
        yield "| " + " | ".join([source, *cells]) + " |"


def _cell(errors: list[float]) -> str:
    if not errors:
        return "none"
    return f"{_summary(errors)[0]:.1f}% ({min(errors):+.1f} to {max(errors):+.1f}; {len(errors)})"


def _peer_errors(path: Path) -> dict[str, dict[str, float]]:
    """By peer and row. Where a row is compared in two ways, the peer gets the better."""
    errors: dict[str, dict[str, float]] = defaultdict(dict)
    lines = path.read_text(encoding="utf-8").splitlines() if path.is_file() else []
    for line in csv.DictReader(lines, delimiter="\t"):
        if line.get("error_pct"):
            known, error = errors[f"{line['peer']} {line['version']}"], float(line["error_pct"])
            known[line["row_id"]] = min(error, known.get(line["row_id"], error), key=abs)
    return errors


def _safety(measured: list[Prediction]) -> Iterator[str]:
    peaks = {p.row["id"]: (p, p.measured("max_memory_allocated")) for p in measured}
    if room := {name: p.allowed_mib / peak for name, (p, peak) in peaks.items() if peak}:
        tightest = min(room, key=room.__getitem__)
        yield (
            f"Required less context is below the allocated peak: "
            f"{sum(ratio < 1 for ratio in room.values())} of {len(room)} "
            f"(lowest ratio {room[tightest]:.3f}, {tightest})"
        )
    reserved = [(p, p.measured("max_memory_reserved")) for p in measured if p.row["grade"] == "A"]
    if ratios := [p.allowed_mib / peak for p, peak in reserved if peak]:
        yield (
            "Required less context over the reserved peak, grade A: "
            f"median {median(ratios):.3f} of {len(ratios)} (target: at most 1.10)"
        )
    if edge := [p for p in measured if p.row["id"].startswith("fitcheck-edge")]:
        yield f"Only just succeeded, yet refused: {sum(p.refused for p in edge)} of {len(edge)}"

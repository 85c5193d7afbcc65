"""Compare gpufit's answers with the measurements."""

from __future__ import annotations

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import get_args

from published.answers import Answer
from published.rows import Group, Row, group_of, ran_out_of_memory

_COLUMNS = [
    "Rows",
    "Runs",
    "Median error",
    "Worst under-estimate",
    "False fits",
    "Out of memory, said to fit",
    "Ran, said too big",
    "Unverified",
    "Not reached",
]
_METRICS = {
    "allocated": ("max_memory_allocated", "max_memory_active"),
    "reserved": ("max_memory_reserved", "nvml_delta"),
}


def report(answers: list[Answer], peers: Path) -> Iterator[str]:
    yield from _table(_COLUMNS, _by_grade(answers))
    yield "\nGrades A and B by source: the median error, its range, and the number of runs.\n"
    yield from _by_source(answers, _peer_errors(peers))
    yield ""
    yield from _room(answers)
    for answer in answers:
        if is_false_fit(answer):
            yield f"False fit: {answer.row['id']}"
        if ran_out_of_memory(answer.row) and answer.verdict == "fits":
            yield f"Out of memory, said to fit: {answer.row['id']}"
    reasons = Counter(
        (group_of(answer.row), answer.verdict, answer.reason) for answer in answers if answer.reason
    )
    for (group, verdict, reason), count in sorted(reasons.items()):
        yield f"{group.capitalize()}, {count} {verdict}: {reason}"


def is_false_fit(answer: Answer) -> bool:
    """Return whether gpufit would say "fits" on a card too small for the measured tensors."""
    peak_mib = _measured(answer.row, "allocated")
    if not peak_mib or not answer.memory or answer.verdict == "unverified":
        return False
    return answer.memory.required_mib - answer.memory.context_mib < peak_mib


def _measured(row: Row, kind: str) -> float | None:
    """Return the row's allocated or reserved peak, where it gives one."""
    metric = row.get("metric")
    if metric in _METRICS[kind]:
        return row.get("measured_mib")
    if (kind, metric) == ("reserved", "nvidia_smi") and row.get("context_mib"):
        return row["measured_mib"] - row["context_mib"]
    return (row.get("also_measured") or {}).get(f"max_memory_{kind}_mib")


def _by_grade(answers: list[Answer]) -> Iterator[list[str]]:
    grades = sorted({answer.row.get("grade", "unknown") for answer in answers})
    lines = [([group], grade) for group in get_args(Group) for grade in grades]
    for groups, grade in [*lines, (["configs", "workloads"], "A")]:
        members = [
            answer
            for answer in answers
            if group_of(answer.row) in groups and answer.row.get("grade", "unknown") == grade
        ]
        if members:
            yield [f"{' and '.join(groups).capitalize()}, grade {grade}", *_scores(members)]


def _scores(answers: list[Answer]) -> list[str]:
    """An error counts wherever there is a figure, even beside the verdict `unverified`."""
    errors = [answer.error for answer in answers if answer.error is not None]
    verdicts = Counter(answer.verdict for answer in answers)
    failed = Counter(answer.verdict for answer in answers if ran_out_of_memory(answer.row))
    return [
        str(len(answers)),
        f"{median(map(abs, errors)):.1f}%" if errors else "none",
        f"{max(0, -min(errors)):.1f}%" if errors else "none",
        str(sum(map(is_false_fit, answers))),
        f"{failed['fits']} of {failed.total()}",
        str(verdicts["too_big"] - failed["too_big"]),
        str(verdicts["unverified"]),
        str(verdicts["not reached"]),
    ]


def _by_source(answers: list[Answer], peers: dict[str, dict[str, float]]) -> Iterator[str]:
    sources: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for answer in answers:
        row = answer.row
        is_compared = group_of(row) != "restated" and row.get("grade") in ("A", "B")
        if is_compared and answer.error is not None:
            sources[group_of(row), row["source_repo"]][row["id"]] = answer.error
    lines = (
        [source, group, *(_spread(tool, ours) for tool in (ours, *peers.values()))]
        for (group, source), ours in sorted(sources.items())
    )
    return _table(["Source", "Group", "gpufit", *peers], lines)


def _spread(errors_by_row: dict[str, float], rows: dict[str, float]) -> str:
    errors = [errors_by_row[name] for name in rows if name in errors_by_row]
    if not errors:
        return "none"
    typical = median(map(abs, errors))
    return f"{typical:.1f}% ({min(errors):+.1f} to {max(errors):+.1f}; {len(errors)})"


def _peer_errors(path: Path) -> dict[str, dict[str, float]]:
    """Return errors by peer and row. Of two ways to compare a row, the peer gets the better."""
    errors: dict[str, dict[str, float]] = defaultdict(dict)
    lines = path.read_text(encoding="utf-8").splitlines() if path.is_file() else []
    for line in csv.DictReader(lines, delimiter="\t"):
        if line.get("error_pct"):
            known, error = errors[f"{line['peer']} {line['version']}"], float(line["error_pct"])
            known[line["row_id"]] = min(error, known.get(line["row_id"], error), key=abs)
    return errors


def _room(answers: list[Answer]) -> Iterator[str]:
    """Yield how what gpufit sets aside for torch's allocator compares with what was used."""
    for kind in _METRICS:
        ratios = {
            answer.row["id"]: (answer.memory.required_mib - answer.memory.context_mib) / peak_mib
            for answer in answers
            if answer.memory and group_of(answer.row) != "restated"
            if (peak_mib := _measured(answer.row, kind))
        }
        if ratios:
            tightest = min(ratios, key=ratios.__getitem__)
            yield (
                f"Required less the context, over the {kind} peak: median "
                f"{median(ratios.values()):.2f} of {len(ratios)}, "
                f"lowest {ratios[tightest]:.2f} ({tightest})"
            )


def _table(columns: list[str], lines: Iterator[list[str]]) -> Iterator[str]:
    yield f"| {' | '.join(columns)} |"
    yield "|---" * len(columns) + "|"
    for cells in lines:
        yield f"| {' | '.join(cells)} |"

"""What gpufit said of a few rows, kept so that a change for the worse is noticed."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from published.answers import Answer, percent_error
from published.report import is_false_fit

QUICK = Path(__file__).with_name("quick.json")
# How far an error may grow, in percentage points. New releases of the libraries move it a little.
TOLERANCE = 1.0

Expectations = dict[str, dict[str, Any]]  # by row id


def read_expectations(path: Path) -> Expectations:
    return json.loads(path.read_bytes())


def record(answers: list[Answer], path: Path) -> None:
    expected = {
        answer.row["id"]: {"verdict": answer.verdict, "predicted_mib": answer.predicted_mib}
        for answer in answers
    }
    path.write_text(json.dumps(expected, indent=2) + "\n")


def regressions(answers: list[Answer], expected: Expectations) -> Iterator[str]:
    found = {answer.row["id"]: answer for answer in answers}
    for name, before in expected.items():
        if name not in found:
            yield f"{name}: there is no such row"
            continue
        answer = found[name]
        if answer.verdict != before["verdict"]:
            yield f"{name}: the verdict was {before['verdict']}, and is now {answer.verdict}"
        if is_false_fit(answer):
            yield f"{name}: gpufit requires less than the run was measured to use"
        old_error = percent_error(before["predicted_mib"], answer.row)
        if old_error is None:
            continue
        if answer.error is None:
            yield f"{name}: there is no longer a figure"
        elif abs(answer.error) > abs(old_error) + TOLERANCE:
            yield f"{name}: the error was {old_error:+.1f}%, and is now {answer.error:+.1f}%"

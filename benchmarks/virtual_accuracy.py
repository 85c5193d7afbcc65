"""Run others' measured training runs as ordinary scripts on the virtual GPU, and compare the peaks.

It takes every grade A row of each source that published/programs.py restates, from ROWS and from
the from_configs.jsonl beside it. It needs peft, bitsandbytes and torchvision.
docs/virtual-gpu.md has the method and the results.
"""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from accuracy import print_text
from commands import EstimateFailedError, estimate
from published.answers import Answer
from published.machines import target_of
from published.programs import PROGRAMS
from published.report import is_false_fit
from published.rows import Row, UnreachableError, read_rows

HIGHEST_MEDIAN = 1.0  # percent


def answer_to(row: Row, models: Path, scratch: Path) -> Answer:
    target = {**target_of(row, scratch), "num_gpus": row.get("num_gpus", 1)}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in target.items()]
    try:
        command = PROGRAMS[row["source_repo"]](row, models, scratch)
        reply = estimate([*options, "--virtual", "--", *command], scratch, ("virtual",))
    except (UnreachableError, EstimateFailedError) as error:
        return Answer(row, "not reached", None, str(error))
    reason = reply.warnings[0] if reply.verdict == "unverified" else ""
    return Answer(row, reply.verdict, reply.memory, reason)


def summary(name: str, found: list[Answer]) -> str:
    scored = [answer for answer in found if answer.memory]
    line = f"{name}: {len(scored)} of {len(found)} rows ran"
    if not scored:
        return line
    worst = max(scored, key=lambda answer: abs(answer.error))
    return (
        f"{line}, median error {median_error(scored):.2f}%, "
        f"worst {worst.error:+.1f}% ({worst.row['id']}), "
        f"{sum(answer.verdict == 'unverified' for answer in scored)} unverified, "
        f"{sum(map(is_false_fit, scored))} false fits"
    )


def median_error(found: list[Answer]) -> float:
    return median(abs(answer.error) for answer in found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, metavar="ROWS")
    parser.add_argument("--models-dir", type=Path, required=True, help="of ORG/NAME/config.json")
    parser.add_argument("--only", default="", metavar="REGEX", help="the ids to run")
    options = parser.parse_args()

    found = []
    for row in read_rows(options.rows) + read_rows(options.rows.with_name("from_configs.jsonl")):
        is_restated = row["grade"] == "A" and row["source_repo"] in PROGRAMS
        if is_restated and re.search(options.only, row["id"]):
            with TemporaryDirectory() as scratch:
                found.append(answer_to(row, options.models_dir.resolve(), Path(scratch)))
            print_text(found[-1])
    print()
    for source in PROGRAMS:
        print(summary(source, [answer for answer in found if answer.row["source_repo"] == source]))
    print(summary("All", found))
    if not found or any(answer.memory is None or is_false_fit(answer) for answer in found):
        return 1
    return 0 if median_error(found) <= HIGHEST_MEDIAN else 1


if __name__ == "__main__":
    sys.exit(main())

"""Check gpufit on a folder of other people's configs.

DIR holds the files and an index.tsv of their right readings, with the columns file, framework,
model, batch_key, batch, accum_key, accum, seq_key and seq. Nothing in DIR is written to.
"""

import argparse
import csv
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gpufit
from gpufit.config.references import leaves
from gpufit.documents import dotted, read_document
from gpufit.estimation.tracer import one_worker

TARGETS = ("4GB", "6GB", "12GB")
TRACED_FRAMEWORKS = ("hf", "trl", "axolotl", "llamafactory", "torchtune", "litgpt")
COLUMNS = {
    "batch": ("micro_batch", "global_batch"),
    "accum": ("accumulation",),
    "seq": ("seq_len",),
}
LEAST_READ = 0.95

Row = dict[str, str]


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def fault(self, kind: str, row: Row, detail: object) -> None:
        self.counts[kind] += 1
        self.faults.append(f"{row['file']}: {kind}: {detail}")


def check_reading(path: Path, row: Row, tally: Tally) -> None:
    try:
        read = gpufit.inspect(path)
    except gpufit.GpufitError as error:
        tally.counts["keys refused"] += sum(bool(row[f"{column}_key"]) for column in COLUMNS)
        tally.remarks.append(f"{row['file']}: not read: {error.message}")
        return
    for column, names in COLUMNS.items():
        key, value = row[f"{column}_key"], row[column]
        found = {read.settings[name].key: read.settings[name].value for name in reversed(names)}
        # A null in the file leaves the value to a default.
        if key and key in found and value in (str(found[key]), "null"):
            tally.counts["keys read"] += 1
        elif any(found):
            tally.fault("keys misread", row, f"{found}, where the index has {key}={value}")
        elif key and any(names[0] in warning for warning in read.warnings):
            tally.counts["keys refused"] += 1
        elif key:
            tally.fault("keys misread", row, f"{key} was missed without a word")


def flat(path: Path) -> dict[str, Any]:
    return {dotted(key): value for key, value in leaves(read_document(path).data)}


def effective_batch(path: Path, row: Row) -> Any:
    """From the index's keys where they are a micro-batch and its accumulation, else as read."""
    settings, values = gpufit.inspect(path).settings, flat(path)
    if row["accum_key"] and settings["global_batch"].key is None:
        return values[row["batch_key"]] * values[row["accum_key"]]
    return settings["global_batch"].value


def check_plan(path: Path, row: Row, target: str, options: dict[str, Any], tally: Tally) -> None:
    try:
        result = gpufit.optimize(path, target_vram=target, **options)
    except gpufit.GpufitError as error:
        tally.counts["plans refused"] += 1
        tally.remarks.append(f"{row['file']}: not planned: {error.message}")
        return
    tally.counts[f"plans {result.verdict}"] += 1
    if result.output is None:
        return
    old, new = flat(path), flat(result.output)
    differing = {key for key in old.keys() | new.keys() if repr(old.get(key)) != repr(new.get(key))}
    if differing != {change.key for change in result.changes}:
        tally.fault("unreported differences", row, differing)
    old_lines, new_lines = (set(p.read_bytes().splitlines()) for p in (path, result.output))
    if len(old_lines - new_lines) > len(result.changes):
        tally.fault("unreported differences", row, old_lines - new_lines)
    marked = any(c.lever == "batch" and c.affects == "experiment" for c in result.changes)
    if not marked and effective_batch(path, row) != effective_batch(result.output, row):
        tally.fault("effective batches lost", row, result.changes)
    if again := gpufit.optimize(result.output, target_vram=target, **options).changes:
        tally.fault("second runs that changed something", row, again)


def check_verdict(path: Path, row: Row, models: Path, tally: Tally) -> None:
    estimate = partial(gpufit.estimate, path, target_vram=TARGETS[-1], models_dir=models)
    result = estimate()
    if result.verdict == "unverified" and any("--set seq_len" in w for w in result.warnings):
        result = estimate(values={"seq_len": 512})
    if result.verdict != "unverified":
        tally.counts[f"verdicts {result.basis}"] += 1
    elif result.memory and "is not modelled" in result.warnings[0]:
        tally.counts["verdicts that name a feature"] += 1
        tally.remarks.append(f"{row['file']}: {result.warnings[0]}")
    else:
        tally.fault("verdicts missing", row, result.warnings[0])


def traceable(rows: list[Row], models: Path, quick: bool) -> list[Row]:
    """Return the rows that should get a verdict, or if `quick`, the first of each framework."""
    found = [
        row
        for row in rows
        if row["framework"] in TRACED_FRAMEWORKS
        and row["model"]
        and (models / row["model"] / "config.json").is_file()
    ]
    return list({row["framework"]: row for row in reversed(found)}.values()) if quick else found


def check_files(
    rows: list[Row], traced: list[Row], corpus: Path, models: Path, strategy: str
) -> Tally:
    tally, options = Tally(), {"models_dir": models, "strategy": strategy}
    with one_worker():
        for row in rows:
            with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
                path = Path(shutil.copy(corpus / row["file"], folder))
                try:
                    check_reading(path, row, tally)
                    for target in TARGETS:
                        check_plan(path, row, target, options, tally)
                    if row in traced:
                        check_verdict(path, row, models, tally)
                except Exception:
                    tally.fault("crashes", row, traceback.format_exc())
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", metavar="DIR", type=Path)
    parser.add_argument("--models-dir", type=Path, help="by default DIR/../models")
    parser.add_argument(
        "--strategy", default="auto", choices=["auto", "rules"], help="of the plans"
    )
    parser.add_argument("--quick", action="store_true", help="one verdict for each framework")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 4))
    args = parser.parse_args()
    corpus = args.corpus.resolve()
    beside = corpus.parent / "models"
    models = (args.models_dir or (beside if beside.is_dir() else corpus)).resolve()
    os.environ["HF_HUB_OFFLINE"] = "1"  # the same result with a network and without
    with (corpus / "index.tsv").open(encoding="utf-8", newline="") as index:
        rows = list(csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE))

    traced = traceable(rows, models, args.quick)
    check = partial(
        check_files, traced=traced, corpus=corpus, models=models, strategy=args.strategy
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(args.jobs, initializer=os.chdir, initargs=(scratch,)) as pool,
    ):
        tallies = list(pool.map(check, [rows[job :: args.jobs] for job in range(args.jobs)]))
    counts = sum((tally.counts for tally in tallies), Counter[str]())
    faults = sorted(fault for tally in tallies for fault in tally.faults)
    print(*sorted({remark for tally in tallies for remark in tally.remarks}), *faults, sep="\n")

    share = counts["keys read"] / sum(n for kind, n in counts.items() if kind.startswith("keys"))
    print(f"\n{len(rows)} files, {counts['crashes']} crashes, {share:.1%} of keys read as indexed")
    always = "keys misread, unreported differences, effective batches lost, verdicts missing"
    for kind in sorted({*counts, *always.split(", "), "second runs that changed something"}):
        print(f"{counts[kind]:5}  {kind}")
    return 1 if faults or share < LEAST_READ else 0


if __name__ == "__main__":
    sys.exit(main())

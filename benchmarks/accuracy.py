"""Predict training runs that others measured on real GPUs, and compare.

Each line of ROWS is a JSON object that describes one run. An out_of_memory.jsonl beside it is
predicted too, and a peers.tsv beside it gives other tools' errors.
docs/estimate.md has the results.
"""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from published.habits import Row
from published.report import Prediction, report
from published.runs import card_of, run_of

from gpufit.core.errors import GpufitError
from gpufit.core.units import MIB
from gpufit.estimation.allocator import highest_failure, replay
from gpufit.estimation.estimator import Estimator
from gpufit.estimation.evaluator import tracing
from gpufit.estimation.footprint import Footprint

MEASURED = ("measured_mib", "also_measured", "reported")


def predict(whole_row: Row, models: Path, estimator: Estimator, stress: bool) -> Prediction:
    row = {name: value for name, value in whole_row.items() if name not in MEASURED}
    card = card_of(row)
    run = run_of(row, models)
    need = estimator.footprint(run, card.kernels, card.context_mib * MIB)
    metric = row.get("metric") or ""
    if metric in ("max_memory_reserved", "nvml_delta", "nvidia_smi"):
        context_mib = row.get("context_mib") or card.context_mib
        # Near the card's limit the allocator gives back its cache, so the limit shapes the peak.
        capacity = card.total_mib and int((card.total_mib - context_mib) * MIB)
        peaks = replay(need.traces[0], capacity)
        predicted_mib = (peaks.reserved if peaks else need.reserved_bytes) / MIB
        if metric == "nvidia_smi":
            predicted_mib += context_mib
    else:
        predicted_mib = need.allocated_bytes / MIB
    lasts = None
    if stress:
        lasts = lasts_longer(estimator.footprint(replace(run, eval_batch=None), card.kernels, 0))
    return Prediction(whole_row, predicted_mib, need.required_bytes / MIB, card.context_mib, lasts)


def lasts_longer(training: Footprint) -> bool:
    """Whether 12 steps replay at every capacity from the required one up."""
    trace = training.traces[0].continued(8)
    roomy = replay(trace)
    assert roomy
    if training.fits(roomy.reserved + trace.paged_bytes):
        return not highest_failure(trace, roomy, training.required_bytes - trace.paged_bytes)
    return True


def outcomes(rows: list[Row], models: Path, stress: bool) -> Iterator[tuple[Row, Prediction | str]]:
    """Each row's prediction, or the reason why it has none."""
    with tracing(None) as estimator:
        for row in rows:
            try:
                yield row, predict(row, models, estimator, stress)
            except GpufitError as error:
                yield row, error.message
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                yield row, f"the row could not be read ({error!r})"


def as_json(row: Row, outcome: Prediction | str) -> str:
    if isinstance(outcome, str):
        return json.dumps({"id": row.get("id"), "skipped": outcome})
    names = ("predicted_mib", "required_mib", "context_mib")
    return json.dumps({"id": row.get("id"), **{n: round(getattr(outcome, n), 1) for n in names}})


def as_text(row: Row, outcome: Prediction | str) -> str:
    if isinstance(outcome, str):
        return f"{row.get('id')}: skipped: {outcome}"
    error = f" ({outcome.error:+.1f}%)" if row.get("measured_mib") else ""
    sizes = f"{outcome.predicted_mib:,.0f} MiB{error}, requires {outcome.required_mib:,.0f}"
    return f"{row.get('id')}: {sizes}"


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, metavar="ROWS")
    parser.add_argument("--models-dir", type=Path, required=True, help="of ORG/NAME/config.json")
    parser.add_argument("--json", action="store_true", help="one line for each row of ROWS alone")
    parser.add_argument("--only", default="", metavar="REGEX", help="the ids to predict")
    parser.add_argument("--stress", action="store_true", help="also replay 12 steps when tight")
    options = parser.parse_args()

    rows, failures = read(options.rows), options.rows.with_name("out_of_memory.jsonl")
    if not options.json and failures.is_file() and failures != options.rows:
        rows += read(failures)
    rows = [row for row in rows if re.search(options.only, str(row.get("id")))]
    predictions = []
    for row, outcome in outcomes(rows, options.models_dir, options.stress):
        print((as_json if options.json else as_text)(row, outcome), flush=True)
        if isinstance(outcome, Prediction):
            predictions.append(outcome)
    if not options.json:
        print(*report(rows, predictions, options.rows.with_name("peers.tsv")), sep="\n")


if __name__ == "__main__":
    main()

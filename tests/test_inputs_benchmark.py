"""The benchmark's check that each listed change is in the copy."""

import runpy
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[1] / "benchmarks" / "inputs.py"
CHANGES = [{"key": "batch", "old": 16, "new": 4}, {"key": "steps", "old": 4, "new": 16}]


@pytest.mark.parametrize(
    ("steps", "inspected", "is_clean"),
    [("$((64 / B))", 16, True), ("$S", 16, True), ("$((64 / B))", 4, False), ("4", 16, False)],
)
def test_a_change_may_follow_an_edited_variable(steps, inspected, is_clean):
    script = f"B=16\nS=$((64 / B))\npython train.py --steps {steps} --batch $B\n".encode()
    before = {Path("a.sh"): script}
    after = {**before, Path("a_new.sh"): script.replace(b"B=16", b"B=4")}
    plan = {"config": "a.sh", "output": "a_new.sh", "changes": CHANGES}
    settings = {"accumulation": {"key": "steps", "value": inspected}}
    faults = runpy.run_path(BENCHMARK)["file_faults"](before, after, plan, settings)
    assert faults == ([] if is_clean else ["the change of steps is in no copy"])

import json
import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "accuracy.py"
PERCEPTRON = {
    "id": "unmeasured",
    "source_repo": "someone/new",
    "model": "custom/mlp",
    "architecture": {"widths": [1024, 1024, 10], "activation": "relu"},
    "task": "classification",
    "batch": 8,
    "precision": "fp32",
    "optimizer": "adam_torch",
    "gpu": "Tesla T4",
    "metric": "max_memory_reserved",
}


def test_predicts_without_the_measured_figures_and_skips_with_a_reason(tmp_path):
    rows = [
        PERCEPTRON,
        PERCEPTRON | {"id": "measured", "measured_mib": 5},
        PERCEPTRON | {"id": "smi", "metric": "nvidia_smi", "context_mib": 1000},
        PERCEPTRON | {"id": "odd", "optimizer": "shampoo"},
        {"id": "empty"},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    models = os.environ["GPUFIT_MODELS_DIR"]
    command = [sys.executable, SCRIPT, tmp_path / "rows.jsonl", "--models-dir", models, "--json"]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    unmeasured, measured, smi, odd, empty = map(json.loads, lines)
    assert set(unmeasured) == {"id", "predicted_mib", "required_mib", "context_mib"}
    assert measured == unmeasured | {"id": "measured"}
    assert smi["predicted_mib"] == unmeasured["predicted_mib"] + 1000
    assert "shampoo" in odd["skipped"]
    assert set(empty) == {"id", "skipped"}

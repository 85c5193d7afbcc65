"""The accuracy benchmark, on rows of our own. One run of it serves most of these tests."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpufit

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
PERCEPTRON = {
    "id": "perceptron",
    "grade": "A",
    "source_repo": "someone/loop",
    "framework": "pytorch loop",
    "model": "custom/mlp",
    "architecture": {"widths": [4096, 4096, 10]},
    "batch": 8,
    "precision": "fp32",
    "optimizer": "adam_torch",
    "gpu": "Tesla T4",
    "metric": "max_memory_allocated",
}
# Adam's step holds five fp32 tensors for each parameter, beside two cuBLAS workspaces.
PERCEPTRON_MIB = 5 * 4 * (4097 * 4096 + 4097 * 10) / 2**20 + 2 * 8.125
LITGPT = {
    "id": "litgpt",
    "grade": "A",
    "source_repo": "someone/litgpt",
    "framework": "litgpt",
    "config_file": "own.yaml",
    "gpu": "A10G 24GB",
    "metric": "max_memory_allocated",
}
OWN_CONFIG = """\
checkpoint_dir: checkpoints/tiny/llama
precision: bf16-true
train: {global_batch_size: 64, micro_batch_size: 64, max_seq_length: 128}
"""


def run_benchmark(folder, rows, *options):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    models = os.environ["GPUFIT_MODELS_DIR"]
    command = [sys.executable, BENCHMARKS / "accuracy.py", "rows.jsonl", "--models-dir", models]
    return subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def own_config(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "own.yaml"
    path.write_text(OWN_CONFIG)
    return path


@pytest.fixture(scope="module")
def own_peak_mib(own_config, tracer):
    """What a user is told of the config. The benchmark then finds its traces in the cache."""
    return gpufit.estimate(own_config, gpu="a10g").memory.allocated_mib


@pytest.fixture(scope="module")
def output(own_config, own_peak_mib):
    rows = [
        LITGPT | {"measured_mib": own_peak_mib / 0.98},
        PERCEPTRON | {"measured_mib": PERCEPTRON_MIB},
        PERCEPTRON | {"id": "larger", "grade": "B", "measured_mib": 2 * PERCEPTRON_MIB},
        PERCEPTRON | {"id": "failed", "grade": "B", "metric": "oom"},
        PERCEPTRON | {"id": "odd", "grade": "B", "optimizer": "shampoo", "measured_mib": 1},
    ]
    done = run_benchmark(own_config.parent, rows)
    assert done.returncode == 0, done.stderr
    return done.stdout


def scores(output, rows):
    header, line = (re.search(rf"^\| {name} \|.*", output, re.M)[0] for name in ("Rows", rows))
    return dict(zip(header.strip("| ").split(" | "), line.strip("| ").split(" | "), strict=True))


def test_reports_on_configs_and_workloads_apart(output):
    configs, workloads = scores(output, "Configs, grade A"), scores(output, "Workloads, grade A")
    assert (configs["Runs"], workloads["Runs"]) == ("1", "1")
    assert scores(output, "Configs and workloads, grade A")["Runs"] == "2"
    assert configs["Median error"] == configs["Worst under-estimate"] == "2.0%"
    assert float(workloads["Median error"].rstrip("%")) < 0.5
    assert configs["False fits"] == workloads["False fits"] == "0"


def test_counts_and_names_every_wrong_fit(output):
    line = scores(output, "Workloads, grade B")
    assert (line["False fits"], line["Out of memory, said to fit"]) == ("1", "1 of 1")
    assert "False fit: larger" in output
    assert "Out of memory, said to fit: failed" in output


def test_says_why_a_row_was_not_reached(output):
    assert scores(output, "Workloads, grade B")["Not reached"] == "1"
    assert "1 not reached: the benchmark knows no optimizer like shampoo" in output


def test_quick_fails_on_what_got_worse_and_on_nothing_else(own_config, own_peak_mib):
    measured_mib = own_peak_mib / 0.95
    expected = {
        "same": {"verdict": "fits", "predicted_mib": own_peak_mib},
        "better": {"verdict": "fits", "predicted_mib": own_peak_mib / 2},
        "worse": {"verdict": "fits", "predicted_mib": measured_mib},
        "turned": {"verdict": "too_big", "predicted_mib": own_peak_mib},
        "gone": {"verdict": "fits", "predicted_mib": own_peak_mib},
    }
    folder, options = own_config.parent, ("--expected", "expected.json")
    (folder / "expected.json").write_text(json.dumps(expected))
    rows = [LITGPT | {"id": name, "measured_mib": measured_mib} for name in list(expected)[:-1]]

    done = run_benchmark(folder, rows, "--quick", *options)
    assert done.returncode == 1
    assert done.stderr.splitlines()[1:] == [
        "  worse: the error was +0.0%, and is now -5.0%",
        "  turned: the verdict was too_big, and is now fits",
        "  gone: there is no such row",
    ]

    run_benchmark(folder, rows, "--record", *options)
    assert run_benchmark(folder, rows, "--quick", *options).returncode == 0


def test_imports_only_public_names_and_the_shared_worker():
    sources = [BENCHMARKS / "accuracy.py", *(BENCHMARKS / "published").glob("*.py")]
    text = "\n".join(source.read_text() for source in sources)
    assert set(re.findall(r"^ *(?:from|import) gpufit\.\S+(?: import (.+))?", text, re.M)) == {
        "one_worker"
    }

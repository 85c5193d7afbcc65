"""--error, through each command that takes it."""

import json
import subprocess
import sys

import gpufit
from tests.devices.test_oom import SHARED


def test_optimize_fits_the_gpu_of_the_message(cli, write):
    write(SHARED, "oom.txt")
    result = cli("optimize", "config.json", "--error", "oom.txt", "--strategy", "rules", "--json")
    assert (result["budget_mib"], result["output"]) == (7680, "config_7680mb_optimized.json")
    assert any("a neighbour" in warning for warning in result["warnings"])
    assert gpufit.optimize("config.json", error=SHARED, strategy="rules").budget_mib == 7680


def test_one_piped_log_serves_a_whole_matrix(write):
    names = [write({"batch_size": batch}, f"{batch}.json") for batch in (4, 8)]
    command = [sys.executable, "-m", "gpufit", "estimate", *names, "--error", "-", "--json"]
    done = subprocess.run(command, input=SHARED.encode("utf-16"), capture_output=True)
    assert [result["budget_mib"] for result in json.loads(done.stdout)] == [7680, 7680]


def test_search_names_a_log_without_figures(cli, write):
    write("RuntimeError: CUDA error: out of memory", "oom.txt")
    error = cli("search", "config.json", "--error", "oom.txt", "--json", status=2)["error"]
    assert error["file"] == "oom.txt"
    assert "--gpu" in error["hint"]


def test_the_run_that_failed_is_not_said_to_fit_as_it_is(write, tracer):
    path = write(
        {"model_name_or_path": "tiny/llama", "per_device_train_batch_size": 1, "block_size": 64}
    )
    assert gpufit.optimize(path, target_vram=7680, dry_run=True).verdict == "fits"
    result = gpufit.optimize(path, error=SHARED, dry_run=True)
    assert (result.verdict, "misses something" in result.warnings[0]) == ("unverified", True)
    assert "misses something" in gpufit.estimate(path, error=SHARED).warnings[0]

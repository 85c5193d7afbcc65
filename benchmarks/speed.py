"""Time gpufit's commands against importing torch and against `accelerate estimate-memory`.

Only the ratios mean anything. The models are written here from their published dimensions, but
accelerate asks the Hugging Face hub for GPT-2.
"""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import mean, median

import psutil

SAMPLES = Path(__file__).parent.parent / "sample_configs"
GPUFIT = [sys.executable, "-m", "gpufit"]
ACCELERATE = [sys.executable, "-m", "accelerate.commands.estimate", "openai-community/gpt2"]

LLAMA = {"model_type": "llama", "vocab_size": 128256, "num_key_value_heads": 8, "dtype": "bfloat16"}
SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")
MODELS = {
    "1b": (2048, 8192, 32, 16),
    "70b": (8192, 28672, 64, 80),
    "half-70b": (8192, 28672, 64, 40),
}


def write_configs() -> None:
    shutil.copy(SAMPLES / "gpt2.yaml", ".")
    for name, sizes in MODELS.items():
        Path(name).mkdir()
        model = LLAMA | dict(zip(SIZES, sizes, strict=True)) | {"tie_word_embeddings": name == "1b"}
        Path(name, "config.json").write_text(json.dumps(model))
        training = {
            "model_name_or_path": name,
            "per_device_train_batch_size": 16,
            "block_size": 2048,
        }
        Path(f"{name}.json").write_text(json.dumps(training | {"bf16": True}))


def run(command: list[str], cold: bool = False, watch: bool = False) -> tuple[float, int]:
    """Seconds, and with `watch` the most RAM that the process and its children held."""
    if cold:
        shutil.rmtree("cache", ignore_errors=True)
    started, most = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while watch and process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            most = max(most, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    if process.wait() not in (0, 1):  # 1 is "too big"
        raise RuntimeError(f"{' '.join(command)} failed")
    return time.perf_counter() - started, most


def seconds(command: list[str], repeats: int, cold: bool = False) -> float:
    return median(run(command, cold)[0] for _ in range(repeats))


def gpufit(arguments: str) -> list[str]:
    return [*GPUFIT, *arguments.split()]


def three_gpus(config: str) -> list[tuple[str, float, float]]:
    """Against the mean of the three alone. They have the same kernels, but get different plans."""
    options = [f"--gpu {name}" for name in ("rtx-4050-laptop", "rtx-3060", "rtx-4090")]
    times: dict[str, list[float]] = {"cold": [], "cached": []}
    for chosen in (*options, " ".join(options)):
        command = gpufit(f"optimize {config} {chosen}")
        times["cold"].append(seconds(command, 1, cold=True))
        times["cached"].append(seconds(command, 5))
    return [
        (f"{kind} {config}, three GPUs / one", together / mean(alone), 1.5)
        for kind, (*alone, together) in times.items()
    ]


def measure() -> list[tuple[str, float, float]]:
    """What was measured, its ratio, and the goal."""
    optimize = gpufit("optimize gpt2.yaml --gpu 4050")
    run(optimize)  # fills the caches of the file system, the hub and gpufit
    torch = seconds([sys.executable, "-c", "import torch"], 5)
    rows = [("cached optimize / import torch", seconds(optimize, 5) / torch, 0.5)]
    for arguments in (
        "--help",
        "inspect gpt2.yaml",
        "optimize gpt2.yaml --gpu 4050 --strategy rules",
    ):
        name = "rules-only optimize" if "rules" in arguments else arguments.split()[0]
        rows.append((f"{name} / import torch", seconds(gpufit(arguments), 5) / torch, 0.25))
    applies = [(run(gpufit("apply"))[0], run(gpufit("restore"))) for _ in range(5)]
    rows.append(("apply / import torch", median(took for took, _ in applies) / torch, 0.25))

    accelerate = seconds([*ACCELERATE, "--library_name", "transformers"], 3)
    estimate = seconds(gpufit("estimate gpt2.yaml --gpu 4050"), 3, cold=True)
    rows.append(("cold estimate of GPT-2 / accelerate", estimate / accelerate, 1.3))
    planning = seconds(gpufit("optimize 1b.json --gpu rtx-4090"), 3, cold=True)
    rows.append(("cold optimize of 1B / accelerate", planning / accelerate, 2.5))

    for config in ("gpt2.yaml", "1b.json"):
        rows += three_gpus(config)

    half, _ = run(gpufit("estimate half-70b.json --gpu h200"), cold=True, watch=True)
    whole, ram = run(gpufit("estimate 70b.json --gpu h200"), cold=True, watch=True)
    print(f"import torch: {torch:.2f} s, accelerate: {accelerate:.2f} s")
    return [
        *rows,
        ("RAM for 70B / 1 GiB", ram / 2**30, 1),
        ("80 layers / 40 layers", whole / half, 2),
    ]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["GPUFIT_CACHE_DIR"] = str(Path("cache").resolve())
        compileall.compile_dir(SAMPLES.parent / "gpufit", quiet=1)  # as an installation does
        write_configs()
        rows = measure()
        os.chdir(SAMPLES)
    for name, ratio, goal in rows:
        print(f"{name:40}{ratio:6.2f}  goal {goal:4}  {'' if ratio <= goal else 'MISSED'}")
    return any(ratio > goal for _, ratio, goal in rows)


if __name__ == "__main__":
    sys.exit(main())

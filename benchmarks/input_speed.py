"""Time `gpufit inspect` on each kind of input, against importing torch. Only ratios mean anything.

Each input is timed in turn with the import, so that both meet the same load.
"""

import compileall
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from speed import SAMPLES, gpufit, run

GOAL = 0.3
ROUNDS = 7
OUTPUT_MB = 50

OPTIONS = """import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=32)
args = parser.parse_args()
"""
TRAINER = """from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer
model = AutoModelForCausalLM.from_pretrained("Qwen/Qwen2.5-0.5B")
args = SFTConfig("out", per_device_train_batch_size=16, max_length=512)
SFTTrainer(model, args=args).train()
"""
HYDRA_APP = """import hydra
@hydra.main(config_path="conf", config_name="main")
def main(config): ...
"""


def notebook(output: str) -> str:
    outputs = [{"output_type": "stream", "name": "stdout", "text": [output] * 1000}]
    cell = {"cell_type": "code", "source": TRAINER.splitlines(keepends=True), "outputs": outputs}
    return json.dumps({"cells": [cell], "nbformat": 4}, indent=1)


FILES = {
    "train.py": OPTIONS,
    "run.sh": "#SBATCH -N 1\nB=${1:-16}\ntorchrun --nproc_per_node 2 train.py --batch-size $B\n",
    "flat.py": "batch_size = 12\nblock_size = 1024\n",
    "base.py": "train_dataloader = dict(batch_size=4)\noptim_wrapper = dict(optimizer={})\n",
    "child.py": "_base_ = ['base.py']\ntrain_dataloader = dict(batch_size=12)\n",
    "tune.py": TRAINER,
    "tune.ipynb": notebook("a line\n"),
    "app.py": HYDRA_APP,
    "conf/main.yaml": "defaults:\n  - data: poems\n  - _self_\n",
    "conf/data/poems.yaml": "batch_size: 48\n",
    "sft.yaml": "model_name_or_path: gpt2\nper_device_train_batch_size: 4\n",
    "stages.yaml": "pretrain:\n  batch_size: 32\nfinetune:\n  batch_size: 20\n",
}
KINDS = {
    "a command": "-- python train.py --batch-size 64",
    "a command and its config": "-- trl sft --config sft.yaml --max_length 64",
    "a Hydra command": "-- python app.py data.batch_size=8",
    "a shell script": "run.sh",
    "flat assignments": "flat.py",
    "argparse defaults": "train.py",
    "a config with _base_": "child.py",
    "a Trainer script": "tune.py",
    "a notebook": "tune.ipynb",
    "a Hydra tree": "conf/main.yaml",
    "several stages": "stages.yaml",
}


def ratio(arguments: str) -> float:
    torch = [sys.executable, "-c", "import torch"]
    return median(run(gpufit(f"inspect {arguments}"))[0] / run(torch)[0] for _ in range(ROUNDS))


def main() -> int:
    compileall.compile_dir(SAMPLES.parent / "gpufit", quiet=1)  # as an installation does
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, text in {**FILES, "large.ipynb": notebook("x" * OUTPUT_MB * 1000)}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        ratios = {kind: ratio(arguments) for kind, arguments in KINDS.items()}
        large = ratio("large.ipynb")
        os.chdir(SAMPLES)
    for kind, found in ratios.items():
        print(f"{kind:32}{found:6.2f}  goal {GOAL}  {'' if found <= GOAL else 'MISSED'}")
    print(f"{f'a notebook with {OUTPUT_MB} MB of outputs':32}{large:6.2f}")
    return max(ratios.values()) > GOAL


if __name__ == "__main__":
    sys.exit(main())

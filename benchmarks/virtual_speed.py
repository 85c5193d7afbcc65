"""Time a virtual estimate of a GPT-2 Trainer script, and a whole plan for it.

The estimate is held against starting the script on the CPU, up to the beginning of its first
step, and the plan against the estimate. Only the ratios mean anything. The model has GPT-2's
dimensions and random weights, so nothing is downloaded.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SAVE_MODEL = """
from transformers import GPT2Config, GPT2LMHeadModel
GPT2LMHeadModel(GPT2Config()).save_pretrained("gpt2")
"""
SCRIPT = """
import json, os, sys, torch
from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments

class StopOnTheCpu(TrainerCallback):
    def on_step_begin(self, args, *_, **__):
        if args.device.type == "cpu":
            os._exit(0)

options = json.load(open(sys.argv[1]))
model = AutoModelForCausalLM.from_pretrained(options.pop("model_name_or_path"))
tokens = torch.ones(options.pop("block_size"), dtype=torch.long)
data = [{"input_ids": tokens, "labels": tokens}] * 1000
Trainer(
    model, TrainingArguments(**options), train_dataset=data, eval_dataset=data[:64],
    callbacks=[StopOnTheCpu()],
).train()
"""
CONFIG = {
    "model_name_or_path": "gpt2",
    "output_dir": "out",
    "block_size": 512,
    "per_device_train_batch_size": 32,
    "per_device_eval_batch_size": 8,
    "eval_strategy": "epoch",
    "report_to": "none",
}
GPUFIT = [sys.executable, "-m", "gpufit"]
OPTIONS = ["train.json", "--gpu", "4050", "--run", f'"{sys.executable}" train.py {{config}}']
COMMANDS = {  # with the exit code that each is to give
    "start on the CPU": ([sys.executable, "train.py", "train.json"], 0),
    "estimate": ([*GPUFIT, "estimate", *OPTIONS], 1),
    "plan": ([*GPUFIT, "optimize", *OPTIONS, "--dry-run"], 0),
}


def seconds(command: list[str], status: int) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != status or (command[:3] == GPUFIT and "(virtual)" not in done.stdout):
        sys.exit(f"{' '.join(command)} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started


def write_files() -> None:
    subprocess.run([sys.executable, "-c", SAVE_MODEL], check=True, capture_output=True)
    Path("train.py").write_text(SCRIPT)
    Path("train.json").write_text(json.dumps(CONFIG, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_files()
        times = [[seconds(*command) for command in COMMANDS.values()] for _ in range(rounds)]
        os.chdir(Path.home())
    start, estimate, plan = map(median, zip(*times, strict=True))
    for name, taken in zip(COMMANDS, (start, estimate, plan), strict=True):
        print(f"{name:18}{taken:6.1f} s")
    print(f"estimate / start  {estimate / start:6.2f}   (goal: at most 1.5)")
    print(f"plan / estimate   {plan / estimate:6.2f}   (goal: at most 3)")


if __name__ == "__main__":
    main()

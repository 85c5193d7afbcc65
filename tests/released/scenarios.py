"""Run a release, and keep the files that it leaves. README.md says how."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fake_nvml.fixture import RTX_4050, build

TRAIN = b"""\
# Written for a large card.
model_name_or_path: lab/model
per_device_train_batch_size: 32  # tuned
gradient_accumulation_steps: 1
max_seq_length: 1024
"""
LINKED = TRAIN + b"deepspeed: ds.json\n"
DEEPSPEED = b'{"train_micro_batch_size_per_gpu": 32, "gradient_accumulation_steps": 1}\n'
WINDOWS = TRAIN.decode().replace("card", "card, by Zoë").replace("\n", "\r\n").encode("utf-16")
PROFILE = b"""\
version: 1
name: lab-2060
label: Lab RTX 2060
total_mib: 12288
capability: "7.5"
usable_mib: 11800
context_mib: 250
rules:
  batch_factor: 0.25
  min_batch: 1
  checkpointing: true
  mixed_precision: false
  max_seq_len: 512
  max_layers: null
  seq_len_floor: 256
  layers_floor: 4
"""
SETTINGS = b"""\
[tool.gpufit]
keep = ["seq-len", "precision"]
allow = ["optimizer"]
set = { seq_len = 300 }
key = { micro_batch = "loader.size" }
"""
HOME_MADE = b"loader:\n  size: 64\ngrad_accum_steps: 1\nuse_amp: false\n"

RULES = "--strategy rules"
OPTIMIZE = f"optimize train.yaml {RULES} --target-vram 6500"

# The process kills itself as it is about to rename or remove the file named first.
KILLED = """
import os, runpy, sys
name = sys.argv.pop(1)
def hook(event, arguments):
    place = {"os.rename": 1, "os.remove": 0}.get(event)
    if place is not None and f"{event[3:]}:{os.path.basename(arguments[place])}" == name:
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
runpy.run_module("gpufit", run_name="__main__")
"""


class Project:
    def __init__(self, release, folder, files):
        self.release, self.folder = release, folder
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def run(self, command, killed_at=None, **env):
        start = ["-c", KILLED, killed_at] if killed_at else ["-m", "gpufit"]
        done = subprocess.run(
            [sys.executable, *start, *command.split()],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": str(self.release), **env},
            capture_output=True,
        )
        assert done.returncode == (-signal.SIGKILL if killed_at else 0), done
        return done.stdout


def store(release, out):
    def project(name, *commands, files=None):
        made = Project(release, out / name, files or {"train.yaml": TRAIN})
        for command in commands:
            made.run(command)
        return made

    project("optimized", OPTIMIZE)
    project("applied", OPTIMIZE, "apply")
    project("applied_utf16", OPTIMIZE, "apply", files={"train.yaml": WINDOWS})
    project("applied_no_backup", OPTIMIZE, "apply --no-backup")
    project("applied_twice", OPTIMIZE, "apply", OPTIMIZE.replace("6500", "5000"), "apply")
    project("linked", OPTIMIZE, files={"train.yaml": LINKED, "ds.json": DEEPSPEED})
    elsewhere = OPTIMIZE.replace("train", "configs/train") + " --output out/small.yaml"
    project("elsewhere", elsewhere, files={"configs/train.yaml": TRAIN})
    project("elsewhere_applied", elsewhere, "apply", files={"configs/train.yaml": TRAIN})
    project("apply_killed_early", OPTIMIZE).run("apply", "rename:train.yaml")
    project("restore_killed_early", OPTIMIZE, "apply").run("restore", "rename:train.yaml")
    project("restore_killed_late", OPTIMIZE, "apply").run("restore", "remove:train.yaml.backup")

    plans = project("plans", files={"train.yaml": TRAIN, "lab.yaml": PROFILE})
    project("plans/team", files={"pyproject.toml": SETTINGS, "run.yaml": HOME_MADE})
    questions = [("train.yaml", "lab.yaml"), ("team/run.yaml", "4050")]

    if b"--save" in plans.run("gpus --help"):  # a377755 has no teams, and no journal
        project("apply_killed_late", OPTIMIZE).run("apply", "remove:journal.json")
        project("several_gpus", f"optimize train.yaml {RULES} --gpu 4050 --gpu t4")
        with tempfile.TemporaryDirectory() as folder:
            nvml = build(Path(folder))
            for name in ("laptop.yaml", "office.json"):
                plans.run(f"gpus --save {name}", FAKE_NVML=RTX_4050, **nvml)
                questions.append(("train.yaml", name))

    answers = []
    for config, gpu in questions:
        plan = json.loads(plans.run(f"optimize {config} {RULES} --gpu {gpu} --dry-run --json"))
        changes = {change["key"]: change["new"] for change in plan["changes"]}
        answers.append(
            {"config": config, "gpu": gpu, "budget_mib": plan["budget_mib"], "changes": changes}
        )
    (plans.folder / "plans.json").write_text(json.dumps(answers, indent=2) + "\n")


if __name__ == "__main__":
    store(*(Path(argument).resolve() for argument in sys.argv[1:]))

"""Print what users can rely on in the gpufit that Python imports, one fact a line."""

import dataclasses
import inspect
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import gpufit
import gpufit.inputs

BUILT_BY_USERS = ("SearchOptions", "Workload")  # the other dataclasses are results
PLAIN = """\
TRANSFORMER_CONFIG:
  VOCAB_SIZE: 32000
  D_MODEL: 64
  NUM_LAYERS: 1
  MAX_SEQ_LENGTH: {length}
  BATCH_SIZE: {batch}
  GRADIENT_ACCUMULATION_STEPS: 1
"""
FILES = {
    "train.yaml": PLAIN.format(length=512, batch=8),
    "tiny.yaml": PLAIN.format(length=8, batch=1),
    "unknown.yaml": "batch_size: 8\n",
}
KEEP = "--keep precision,checkpointing,seq-len,layers"
CALLS = [
    "inspect train.yaml",
    "inspect missing.yaml",
    "inspect train.yaml --no-such-flag",
    "estimate unknown.yaml --gpu t4 --gpu l4",
    "optimize unknown.yaml --gpu t4 --gpu l4",
    "apply unknown.yaml",
    f"optimize train.yaml --target-vram 1500 {KEEP} --apply",
    "restore",
    "estimate train.yaml --target-vram 80GB",
    "estimate train.yaml --target-vram 1500",
    f"optimize train.yaml --target-vram 1500 {KEEP},batch",
    "apply",
    "search tiny.yaml --device cpu --target-vram 1000 --max 1",
    "search unknown.yaml --device cpu --target-vram 1000 --run 'false {config}'",
    "gpus --profiles",
]
CALLS_WITH_A_GPU = ["gpus", "gpus --save laptop.yaml"]

# Runs gpufit so that opening the config raises the exception named first.
RAISING = """
import builtins, runpy, sys
kind = getattr(builtins, sys.argv.pop(1))
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith("train.yaml"):
        raise kind
sys.addaudithook(hook)
runpy.run_module("gpufit", run_name="__main__")
"""


def python_facts():
    for module in (gpufit, gpufit.inputs):
        for name in module.__all__:
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            yield f"{label} is a {'class' if inspect.isclass(value) else 'function'}"
            if inspect.isclass(value):
                yield from _class_facts(label, value)
            if not dataclasses.is_dataclass(value) or name in BUILT_BY_USERS:
                yield from _signature_facts(label, value)


def _class_facts(label, kind):
    for base in kind.__mro__[1:]:
        if base.__name__ in gpufit.__all__ or base is Exception:
            yield f"{label} extends {base.__name__}"
    if issubclass(kind, Exception):
        yield from (f"{label} has {name}" for name in vars(kind("message")))
        yield f"{label} has the exit code {kind.exit_code}"
    elif dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(kind)]
        others = set(dir(kind)) - set(fields)
        yield from (f"{label} has the field {name}" for name in fields)
        yield from (f"{label} has {name}" for name in others if name[0] != "_")
    else:
        yield from _signature_facts(f"{label}.__call__", kind.__call__)


def _signature_facts(label, function):
    for place, (name, argument) in enumerate(inspect.signature(function).parameters.items()):
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            yield f"{label} takes any {argument.kind.description} arguments"
            continue
        if argument.kind != argument.KEYWORD_ONLY:
            yield f"{label} takes {name} at place {place}"
        if argument.kind != argument.POSITIONAL_ONLY:
            yield f"{label} takes {name} by keyword"
        if argument.default is argument.empty:
            yield f"{label} requires {name}"
        else:
            yield f"{label} takes {name} as {argument.default!r} by default"


def flag_facts():
    top = _gpufit(["--help"]).stdout
    commands = re.findall(r"(?m)^  (\w+)  ", top.partition("Commands:")[2])
    pages = {f"gpufit {name}": _gpufit([name, "--help"]).stdout for name in commands}
    for label, page in {"gpufit": top, **pages}.items():
        yield f"`{label}` is a command"
        for usage in re.findall(r"(?m)^  (-\S+(?: \S+)*?)(?:  |$)", page):
            *words, last = re.split(r",? (?:/ )?", usage)
            if last.startswith("-"):
                yield from (f"`{label}` has the flag {flag}" for flag in [*words, last])
                continue
            yield from (f"`{label}` has the option {flag}" for flag in words)
            if "|" in last:
                yield from (f"`{label}` takes {words[-1]} {value}" for value in last.split("|"))


def output_facts(calls, env=None):
    """Runs the calls, in their order, in a new folder."""
    with tempfile.TemporaryDirectory() as folder:
        _write_files(folder)
        for call in calls:
            done = _gpufit([*shlex.split(call), "--json"], folder, env)
            yield f"`{call}` exits with {done.returncode}"
            yield from (f"`{call}` prints {path}" for path in _paths(json.loads(done.stdout)))


def failure_facts():
    with tempfile.TemporaryDirectory() as folder:
        _write_files(folder)
        for kind in ("KeyboardInterrupt", "ZeroDivisionError"):
            env = {"TMPDIR": folder}  # for the log of the bug
            done = _gpufit(["inspect", "train.yaml"], folder, env, start=["-c", RAISING, kind])
            yield f"a {kind} exits with {done.returncode}"


def _write_files(folder):
    for name, text in FILES.items():
        Path(folder, name).write_text(text)


def _gpufit(arguments, folder=None, env=None, start=("-m", "gpufit")):
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "COLUMNS": "80", **(env or {})}
    return subprocess.run(
        [sys.executable, *start, *arguments],
        cwd=folder or tempfile.gettempdir(),
        env=variables,
        capture_output=True,
        encoding="utf-8",
    )


def _paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")


def _all_facts():
    sys.path.append(str(Path(__file__).parent.parent))
    from fake_nvml.fixture import RTX_4050, build

    with tempfile.TemporaryDirectory() as folder:
        gpu = {**build(Path(folder)), "FAKE_NVML": RTX_4050, "CUDA_VISIBLE_DEVICES": "0"}
        yield from output_facts(CALLS_WITH_A_GPU, gpu)
    for facts in (python_facts(), flag_facts(), output_facts(CALLS), failure_facts()):
        yield from facts


if __name__ == "__main__":
    print("\n".join(sorted(set(_all_facts()))))

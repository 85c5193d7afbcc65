"""Record gpufit's answers on a folder of configs, or compare two recordings.

A change that should alter no answer is proved by recording before it and after it:

    python benchmarks/answers.py record DIR before.json
    python benchmarks/answers.py compare before.json after.json

Every config is inspected, described and planned by the rules. With --traced, the samples and the
configs named by --also get traced plans instead. Nothing in DIR is written to.
"""

import argparse
import dataclasses
import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpufit
from gpufit.config.hints import Hints
from gpufit.devices import resolve_target
from gpufit.dialects.describe import describe
from gpufit.dialects.load import checked, load_setup, with_model
from gpufit.estimation.tracer import one_worker

SAMPLES = Path(__file__).resolve().parent.parent / "sample_configs"
SUFFIXES = (".json", ".yaml", ".yml", ".toml")
EVERY_LEVER = "chunked-loss,optimizer,lora,quantize,seq-len,layers"
RULE_PLANS: dict[str, dict[str, Any]] = {
    "4050": {"gpu": "rtx-4050-laptop"},
    "old GPU": {"gpu": "rtx-2060", "batch_factor": 0.25},
    "every lever": {"target_vram": 4000, "allow": EVERY_LEVER},
    "every lever, old GPU": {"gpu": "t4", "allow": EVERY_LEVER},
    "from 4 GPUs": {"gpu": "rtx-4050-laptop", "values": {"world_size": 4}},
}
TRACED_PLANS: dict[str, dict[str, Any]] = {
    "4050": {"gpu": "rtx-4050-laptop"},
    "grown": {"gpu": "a100", "grow": True},
}


def plain(value: Any) -> Any:
    """Returns JSON data, without the fields that are at their defaults."""
    if dataclasses.is_dataclass(value):
        fields = (f for f in dataclasses.fields(value) if getattr(value, f.name) != f.default)
        return {field.name: plain(getattr(value, field.name)) for field in fields}
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str) and value.startswith("{"):  # a model's whole config.json
        return hashlib.sha256(value.encode()).hexdigest()
    return value if isinstance(value, str | int | float | None) else str(value)


def answer(ask: Callable[[], Any]) -> Any:
    try:
        return plain(ask())
    except gpufit.GpufitError as error:
        return {"error": str(error), "hint": error.hint, "exit": error.exit_code}


def described(path: Path, gpu: str) -> Any:
    setup = with_model(checked(load_setup(path, Hints(), Hints())), None)
    run, notes = describe(setup.on(resolve_target(gpu=gpu).hardware))
    return {"run": run, **vars(notes), "doubts": [doubt.message for doubt in notes.doubts]}


def planned(path: Path, **options: Any) -> Any:
    result = gpufit.optimize(path, force=True, **options)
    written = result.output and hashlib.sha256(result.output.read_bytes()).hexdigest()
    return {**vars(result), "written": written}


def questions(path: Path, traced: bool) -> dict[str, Callable[[], Any]]:
    if traced:
        return {name: partial(planned, path, **options) for name, options in TRACED_PLANS.items()}
    return {
        "inspect": partial(gpufit.inspect, path),
        **{f"run on {gpu}": partial(described, path, gpu) for gpu in ("rtx-4090", "t4")},
        **{
            f"rules, {name}": partial(planned, path, strategy="rules", **options)
            for name, options in RULE_PLANS.items()
        },
    }


def record(folder: Path, traced: bool, also: list[str]) -> dict[str, Any]:
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.setdefault("GPUFIT_MODELS_DIR", str(folder.parent / "models"))
    answers = {}
    with tempfile.TemporaryDirectory() as scratch, one_worker():
        os.chdir(scratch)
        for source, name in ((folder, "configs"), (SAMPLES, "samples")):
            shutil.copytree(source, name, copy_function=shutil.copyfile)
        for path in Path().rglob("*"):
            path.chmod(0o755)
        files = sorted(path for path in Path().rglob("*") if path.suffix in SUFFIXES)
        for path in files:
            if not traced or path.parts[0] == "samples" or path.name in also:
                asked = questions(path, traced)
                answers[path.as_posix()] = {name: answer(ask) for name, ask in asked.items()}
        os.chdir(folder)
    return json.loads(json.dumps(answers).replace(scratch, "."))


def differences(old: Any, new: Any, place: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from differences(old.get(name), new.get(name), f"{place} > {name}")
    elif isinstance(old, list) and isinstance(new, list) and old != new:
        gone = [f"\n  - {item}" for item in old if item not in new]
        come = [f"\n  + {item}" for item in new if item not in old]
        yield place + ("".join(gone + come) or ": another order")
    elif old != new:
        yield f"{place}\n  - {old!r}\n  + {new!r}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("first", type=Path, help="the folder of configs, or the earlier recording")
    parser.add_argument("second", type=Path, help="the file to write, or the later recording")
    parser.add_argument("--traced", action="store_true")
    parser.add_argument("--also", nargs="*", default=[], metavar="FILE_NAME")
    args = parser.parse_args()
    first, second = args.first.resolve(), args.second.resolve()
    if args.action == "record":
        second.write_text(json.dumps(record(first, args.traced, args.also), indent=1))
        return 0
    found = list(differences(*(json.loads(path.read_text()) for path in (first, second))))
    print(*found, f"{len(found)} differences", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())

"""Check that a file ten times as large takes about ten times as long, whatever its shape.

Each file goes through `inspect` and `optimize --strategy rules`, in this process. Times are CPU
seconds. With --largest, each shape is timed once at the limit on file size instead.
"""

import argparse
import gc
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gpufit
from gpufit.core.errors import GpufitError
from gpufit.documents.reading import MAX_SIZE_MIB

WORST_RATIO = 13
TRIES = 3  # a ratio over the limit is measured again, since other work disturbs the clock
SETTINGS = {
    "generic": {"batch_size": 64, "grad_accum_steps": 1, "amp": False},
    "trainer": {"model_name_or_path": "gpt2", "per_device_train_batch_size": 64, "bf16": False},
}


def nested(depth: int, value: object) -> object:
    return {"in": nested(depth - 1, value)} if depth else value


# What a file holds beside its settings, for a size n.
DATA: dict[str, Callable[[int], dict]] = {
    "keys": lambda n: {f"key{i}": i for i in range(n)},
    "list": lambda n: {"items": list(range(n))},
    "nesting": lambda n: {f"key{i}": nested(40, i) for i in range(n // 40)},
    "references": lambda n: {f"key{i}": f"${{key{i - 1}}}" if i % 10 else i for i in range(n)},
    "cycles": lambda n: {f"key{i}": f"${{key{i ^ 1}}}" for i in range(n // 10 * 2)},
    "batch keys": lambda n: {
        f"eval{i}": {"eval_batch_size": 8, "seq_len": 9} for i in range(n // 3)
    },
    "long key": lambda n: {"k" * (n // 20): {f"k{i}": {"seq_len": 9} for i in range(n // 2)}},
    "long string": lambda n: {"text": "word " * 4 * n},
    "digits": lambda n: {"max_steps": "1" * 10 * n + "x", "lora_dropout": "1" * 10 * n + "x"},
}
# Text that follows the settings, and the formats that can have it.
TEXT: dict[str, tuple[str, Callable[[int], str]]] = {
    "comments": ("json yaml toml", lambda n: "".join(f"# note {i}\n" for i in range(2 * n))),
    "hashes": ("json yaml toml", lambda n: "# " * 5 * n + "\n"),
    "blanks": ("json yaml toml", lambda n: " " * 10 * n + "\n" * 10 * n),
    "like lines": ("yaml", lambda n: "items:\n" + "".join(f"- {i % 150}\n" for i in range(n))),
    "documents": ("yaml", lambda n: "---\n" * n),
    "sections": ("toml", lambda n: "".join(f"[[runs]]\nseed = {i}\n" for i in range(n // 2))),
    "aliases": ("yaml", lambda n: "".join(f"a{i}: &a{i} 1\nb{i}: *a{i}\n" for i in range(n // 2))),
    "merges": (
        "yaml",
        lambda n: "a: &a {x: 1}\n" + "".join(f"b{i}:\n  <<: *a\n" for i in range(n // 2)),
    ),
}


def spelled(data: dict, suffix: str, indent: int | None = 1) -> str:
    if suffix == "json":
        return json.dumps(data, indent=indent) + "\n"
    colon = " = " if suffix == "toml" else ": "
    return "".join(
        f"{key}{colon}{json.dumps(value, separators=(', ', colon))}\n"
        for key, value in data.items()
    )


def shared_batch(n: int) -> str:
    """The edit has to keep the old value at each alias, of which it takes up to 200."""
    aliases = "".join(f"copy{i}: *size\n" for i in range(min(n // 100, 190)))
    return "batch_size: &size 64\n" + aliases + spelled(DATA["keys"](n // 4), "yaml")


def shapes() -> dict[str, Callable[[int], str]]:
    """From a file's name to its text for a size."""
    found = {"shared batch, generic.yaml": shared_batch}
    for dialect, settings in SETTINGS.items():
        found[f"one line, {dialect}.json"] = lambda n, s=settings: json.dumps(s | DATA["keys"](n))
        for suffix in ("json", "yaml", "toml"):
            for shape, data in DATA.items():
                found[f"{shape}, {dialect}.{suffix}"] = lambda n, s=settings, d=data, f=suffix: (
                    spelled(s | d(n), f)
                )
            for shape, (suffixes, text) in TEXT.items():
                if suffix in suffixes:
                    head = spelled(settings, suffix)
                    found[f"{shape}, {dialect}.{suffix}"] = lambda n, h=head, t=text: h + t(n)
    return found


def seconds(path: Path, text: str) -> float:
    path.write_text(text)
    gc.collect()
    start = time.process_time()
    gpufit.inspect(path)
    result = gpufit.optimize(path, strategy="rules", target_vram=5000, dry_run=True)
    assert result.changes
    return time.process_time() - start


def ratio(path: Path, text: Callable[[int], str], n: int) -> float:
    small, large = [], []
    for _ in range(TRIES):
        small.append(seconds(path, text(n)))
        large.append(seconds(path, text(10 * n)))
        if not WORST_RATIO < min(large) / min(small) < 2 * WORST_RATIO:
            break
    found = min(large) / min(small)
    print(f"{path.name:30}{min(small):7.3f} s{min(large):8.3f} s{found:7.1f}", flush=True)
    return found


def time_largest(path: Path, text: Callable[[int], str]) -> None:
    n, limit = 100_000, MAX_SIZE_MIB * 2**20
    for _ in range(4):
        n = int(n * 0.99 * limit / len(text(n)))
    try:
        outcome = f"{seconds(path, text(n)):7.1f} s"
    except GpufitError as error:
        outcome = f"  refused: {error.message}"
    print(f"{path.name:30}{path.stat().st_size / 2**20:5.1f} MiB{outcome}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of the files to time")
    parser.add_argument("-n", type=int, default=1000, help="about the values in the smaller file")
    parser.add_argument("--largest", action="store_true")
    options = parser.parse_args()
    chosen = {
        name: text
        for name, text in shapes().items()
        if any(part in name for part in options.only or [""])
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(GPUFIT_CACHE_DIR=folder, CUDA_VISIBLE_DEVICES="")
        for suffix in ("yaml", "toml"):  # the first file pays for the imports
            seconds(Path(folder, f"first.{suffix}"), spelled(SETTINGS["generic"], suffix))
        if options.largest:
            for name, text in chosen.items():
                time_largest(Path(folder, name), text)
            return 0
        ratios = {name: ratio(Path(folder, name), text, options.n) for name, text in chosen.items()}
    worst = max(ratios, key=ratios.__getitem__)
    print(f"The worst of {len(ratios)} ratios is {ratios[worst]:.1f}, for {worst}")
    return int(ratios[worst] > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main())

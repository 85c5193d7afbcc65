"""The commands that restate a source's runs with the ordinary training scripts in scripts/."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from published.rows import Row, UnreachableError, attention_of, autocast_of, model_folder, says

_SCRIPTS = Path(__file__).with_name("scripts")


def _adapters(row: Row, models: Path, scratch: Path) -> list[str]:
    folder = model_folder(row, models, scratch)
    if folder is None:
        raise UnreachableError(f"{row['model']} has no config.json and no known dimensions")
    is_bf16 = "bf16" in row["precision"] or says(row, "Loaded in bf16")
    flags = {
        "batch": row["batch"],
        "length": row["seq_len"],
        "rank": row["lora"]["rank"],
        "targets": row["lora"]["targets"],
        "dtype": "bfloat16" if is_bf16 else "float16",
        "attention": "expanded" if says(row, "K/V expanded to all heads") else attention_of(row),
        "quantization": row["quantization"],
        "paged-8bit": row["optimizer"] == "bnb_paged_adamw_8bit",
        "autocast": bool(autocast_of(row)),
        "no-cache": says(row, "use_cache off"),
        "mask": says(row, "all-ones mask"),
        "keep-outputs": says(row, "stay referenced during the next forward"),
    }
    return _command(row, "adapters.py", str(folder), flags)


def _images(row: Row, _models: Path, _scratch: Path) -> list[str]:
    flags = {
        "batch": row["batch"],
        "size": row["image_size"],
        "sharding": row.get("sharding"),
        "fp16": row["precision"] == "fsdp-mixed-fp16",
        "offload": bool(row.get("offload")),
    }
    return _command(row, "images.py", row["model"].removeprefix("torchvision/"), flags)


def _command(row: Row, script: str, model: str, flags: dict[str, object]) -> list[str]:
    gpus = row.get("num_gpus", 1)
    launcher = ["torchrun", f"--nproc-per-node={gpus}"] if gpus > 1 else ["python"]
    words = [*launcher, str(_SCRIPTS / script), model]
    for name, value in flags.items():
        if value is True:
            words.append(f"--{name}")
        elif value:
            words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return words


# By source: a function of a row, the models directory and an empty folder.
PROGRAMS: dict[str, Callable[[Row, Path, Path], list[str]]] = {
    "Anassbzdd/fitcheck": _adapters,
    "DaoyuanLi2816/can-i-finetune-this": _adapters,
    "Shanzita/fsdp-benchmark": _images,
}

"""The config and the workload of a hand-written training loop.

A workload says what the model, the batch, the loss and the optimizer are. The loop around them is
gpufit's, so a source's own ways of clearing gradients or clipping them are not passed on.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from published.question import Question, stated, write_config
from published.rows import (
    DTYPES,
    Row,
    UnreachableError,
    attention_of,
    autocast_of,
    model_folder,
    optimizer_of,
    says,
    task_of,
    weights_of,
)

# These scripts pad a batch to its longest sample, and so pass a mask with zeros in it.
_PADDING_SOURCES = ("huggingface/peft", "Stone-ResearchLife/xMem")


def loop_question(row: Row, data: Path, models: Path, scratch: Path) -> Question:
    settings = _own_settings(row, data) or stated(_loop_settings(row))
    if folder := model_folder(row, models, scratch):
        settings["model"] = _pretrained(row, folder)
        return Question(write_config(settings, scratch), workload="published.pretrained:workload")
    if row.get("lora") or row.get("quantization") or row.get("checkpointing"):
        raise UnreachableError(f"{row['model']} is only written for plain training")
    function, settings["model"] = _hand_written(row)
    values: dict[str, object] = {"dtype": weights_of(row)}
    return Question(write_config(settings, scratch), values, f"published.workloads:{function}")


def _own_settings(row: Row, data: Path) -> dict[str, Any]:
    """Return the source's defaults with the run's own file on top, as its script reads them."""
    settings: dict[str, Any] = {}
    for column in ("config_extra", "config_file"):
        if row.get(column):
            settings |= json.loads((data / row[column]).read_bytes())
    return settings


def _loop_settings(row: Row) -> dict[str, Any]:
    return {
        "batch_size": row["batch"],
        "eval_batch_size": row["batch"] if says(row, "plus validation") else None,
        "gradient_accumulation_steps": row.get("grad_accum"),
        "gradient_checkpointing": row.get("checkpointing"),
        "mixed_precision": autocast_of(row) or "no",
        "optimizer": optimizer_of(row),
        "momentum": 0 if "no momentum" in row["optimizer"] else None,
        "compile": row.get("compile"),
    }


def _pretrained(row: Row, folder: Path) -> dict[str, Any]:
    return {
        "folder": str(folder),
        "task": task_of(row),
        "weights": DTYPES[weights_of(row)],
        "attention": attention_of(row),
        "expands_keys": says(row, "K/V expanded to all heads"),
        "use_cache": not says(row, "use_cache off"),
        "pads": row.get("source_repo") in _PADDING_SOURCES,
        "lora": row.get("lora"),
        "quantization": row.get("quantization"),
        "compute_dtype": "bfloat16" if says(row, "Loaded in bf16") else "float16",
        **_inputs(row),
    }


def _hand_written(row: Row) -> tuple[str, dict[str, Any]]:
    """Return the function of workloads.py that builds the model, and what it reads."""
    sizes = row.get("architecture") or {}
    if row["model"].startswith("torchvision/"):
        return "image_classifier", {"name": row["model"].partition("/")[2], **_inputs(row)}
    if "widths" in sizes:
        return "perceptron", sizes
    if "positions" in sizes:
        layers = {"attention": attention_of(row), "plain": says(row, "Hand-written LayerNorm")}
        return "language_model", sizes | layers | _inputs(row)
    raise UnreachableError(f"{row['model']} has no config.json and no known dimensions")


def _inputs(row: Row) -> dict[str, Any]:
    inputs = {name: row.get(name) for name in ("seq_len", "target_len", "num_classes")}
    size = row.get("image_size")
    return inputs | {"image_shape": [3, size, size] if isinstance(size, int) else size}

"""A row describes one published run. These are the questions that several modules ask of it."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, Literal

Row = dict[str, Any]
Group = Literal["configs", "workloads", "restated"]

# The frameworks in the rows that gpufit has a dialect for. Any other row is a hand-written loop.
FRAMEWORKS = ("hf-trainer", "litgpt", "torchtune")
DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}

# From a pattern in a row's optimizer to the name that a config gives it. The first match decides.
_OPTIMIZERS = {
    "paged.*adam.*8.?bit": "paged_adamw_8bit",
    "paged.*adam": "paged_adamw_32bit",
    "adam.*8.?bit": "adamw_bnb_8bit",
    "adam.*fused": "adamw_torch_fused",
    "adamw_hf": "adamw_hf",
    "adam": "adamw_torch",
    "adafactor": "adafactor",
    "rmsprop": "rmsprop",
    "sgd": "sgd",
}
_TASKS = {
    "causal": "causal-lm",
    "masked|mlm": "masked-lm",
    "seq2seq": "seq2seq",
    "image": "image-classification",
    "classification": "sequence-classification",
    "feature": "feature-extraction",
}
_ATTENTION = {"^eager": "eager", "^flash": "flash_attention_2", "^sdpa": "sdpa"}
_LLAMA_KEYS = {
    "vocab": "vocab_size",
    "hidden": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "ffn": "intermediate_size",
    "tied": "tie_word_embeddings",
}


class UnreachableError(Exception):
    """The benchmark cannot put this row to gpufit."""


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def group_of(row: Row) -> Group:
    if "config" in row:
        return "restated"
    return "configs" if row.get("framework") in FRAMEWORKS else "workloads"


def ran_out_of_memory(row: Row) -> bool:
    return row.get("metric") in ("oom", None) and not row.get("measured_mib")


def says(row: Row, phrase: str) -> bool:
    return phrase in (row.get("notes") or "")


def optimizer_of(row: Row) -> str:
    return _choose(_OPTIMIZERS, row, "optimizer")


def task_of(row: Row) -> str:
    return _choose(_TASKS, row, "task")


def attention_of(row: Row) -> str | None:
    """Return Transformers' name for the attention, or None where the row leaves it open."""
    return _first_match(_ATTENTION, row.get("attention"))


def autocast_of(row: Row) -> str | None:
    kind, _, dtype = row["precision"].rpartition("-")
    return dtype if kind == "amp" else None


def weights_of(row: Row) -> str:
    stated = "fp32" if autocast_of(row) else row["precision"].removeprefix("pure-")
    return row.get("weights_dtype") or stated


def model_folder(row: Row, models: Path, scratch: Path) -> Path | None:
    """Return a folder with the model's config.json, or None if it is no Transformers model."""
    for name in (row["model"], row.get("same_dims_as")):
        if name and (models / name / "config.json").is_file():
            return models / name
    sizes = row.get("architecture") or {}
    if "kv_heads" not in sizes or any("expert" in name for name in sizes):
        return None
    values = {key: sizes[name] for name, key in _LLAMA_KEYS.items() if name in sizes}
    (scratch / "config.json").write_text(json.dumps({"model_type": "llama", **values}))
    return scratch


def _choose(table: dict[str, str], row: Row, column: str) -> str:
    choice = _first_match(table, row[column])
    if choice is None:
        raise UnreachableError(f"the benchmark knows no {column} like {row[column]}")
    return choice


def _first_match(table: dict[str, str], text: str | None) -> str | None:
    matches = (name for pattern, name in table.items() if re.search(pattern, text or "", re.I))
    return next(matches, None)

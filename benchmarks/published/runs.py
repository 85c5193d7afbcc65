"""From a row to the run and the GPU that it describes."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from gpufit.core.errors import EstimateError, GpufitError
from gpufit.core.run import (
    DTYPE_NAMES,
    Attention,
    Dtype,
    Head,
    Lora,
    Optimizer,
    Quantization,
    Run,
    Task,
    TransformersModel,
    UserModel,
)
from gpufit.devices.data import assumed_capability, context_mib_for, shipped
from gpufit.devices.names import find_profile
from gpufit.devices.profiles import parse_capability
from gpufit.dialects.common.native import lora_targets
from gpufit.estimation.trace import Kernels
from published.habits import Habits, Row, habits_of

T = TypeVar("T")

# In each table, the first pattern that is found in the row's value decides.
TASKS: dict[str, Task] = {
    "causal": "causal-lm",
    "masked|mlm": "masked-lm",
    "seq2seq": "seq2seq",
    "image": "image-classification",
    "classification": "sequence-classification",
    "feature": "feature-extraction",
}
OPTIMIZERS: dict[str, Optimizer] = {
    "paged.*adam.*8.?bit": "adamw-paged-8bit",
    "paged.*adam": "adamw-paged-32bit",
    "adam.*8.?bit": "adamw-8bit",
    "adam.*fused": "adamw-fused",
    "adamw_hf": "adamw-looped",
    "adam": "adamw",
    "adafactor": "adafactor",
    "rmsprop|adagrad": "rmsprop",  # each keeps one sum of squares
    "sgd(?!.*no momentum).*momentum": "sgd-momentum",
    "sgd": "sgd",
}
ATTENTION: dict[str, Attention] = {
    "^eager": "eager",
    "^flash|^flex": "flash",
    "sdpa": "sdpa",
    "": "auto",
}
# What LitGPT and torchtune call the layers that LoRA adapts, as the dialects know them.
LAYER_KINDS = {
    **{kind: kind for kind in ("query", "key", "value", "projection", "mlp", "head")},
    "output_proj": "projection",
}
LLAMA_KEYS = {
    "vocab": "vocab_size",
    "hidden": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "ffn": "intermediate_size",
    "tied": "tie_word_embeddings",
}


@dataclass(frozen=True)
class Card:
    kernels: Kernels
    context_mib: int
    total_mib: int | None  # the most that CUDA can see of it


def card_of(row: Row) -> Card:
    """A GPU that gpufit does not know has the capability that gpufit assumes, and no limit."""
    try:
        profile, _ = find_profile(re.sub(r"\(.*", "", row.get("gpu") or "not stated"))
    except GpufitError:
        capability, total_mib = assumed_capability(), None
    else:
        capability = profile.capability
        total_mib = shipped("gpus")[profile.name].get("usable_mib", profile.total_mib)
    on_windows = "Windows" in (row.get("versions") or {}).get("os", "")
    kernels = Kernels.of(parse_capability(capability), flash=not on_windows)
    if release := _release(row, "torch"):
        kernels = replace(kernels, efficient_groups=release >= (2, 14))
    if habits_of(row).efficient_attention:
        kernels = replace(kernels, flash=False, efficient_groups=True)
    return Card(kernels, context_mib_for(total_mib or 1 << 20), total_mib)


def run_of(row: Row, models: Path) -> Run:
    """A Transformers model of an old release is the user's workload that old_releases.py makes."""
    run = current_run(row, models)
    is_old = shifts_logits(row) or habits_of(row).old_softmax
    if is_old and isinstance(run.model, TransformersModel):
        config = json.dumps({"row": row, "models": str(models)})
        model = UserModel("published.old_releases:workload", config)
        run = replace(run, model=model, weights="fp32")  # the workload sets the dtypes itself
    # A workload's batch has its lengths already.
    return replace(run, seq_len=None, target_len=None) if isinstance(run.model, UserModel) else run


def shifts_logits(row: Row) -> bool:
    """Until 4.49, Transformers' causal loss copied the logits to shift them, not the labels."""
    return row["task"] == "causal-lm" and (_release(row, "transformers") or (5,)) < (4, 49)


def current_run(row: Row, models: Path) -> Run:
    habits = habits_of(row)
    kind, _, name = row["precision"].rpartition("-")
    dtype = DTYPE_NAMES[name]
    weights = DTYPE_NAMES[row.get("weights_dtype") or ("fp32" if kind == "amp" else name)]
    image = row.get("image_size")
    run = Run(
        _model(row, habits, models),
        _choose(TASKS, row, "task"),
        row["batch"],
        row.get("grad_accum") or 1,
        row["batch"] if habits.evaluates else None,
        seq_len=row.get("seq_len"),
        target_len=row.get("target_len"),
        image_size=image[-1] if isinstance(image, list) else image,
        weights=weights,
        autocast=dtype if kind == "amp" else None,
        checkpointing=bool(row.get("checkpointing")),
        optimizer=_choose(OPTIMIZERS, row, "optimizer"),
        attention=_choose(ATTENTION, row, "attention"),
        padded=habits.padded,
        lora=_lora(row, habits, weights),
        quantization=_quantization(row, habits, dtype),
        head=_head(row, habits),
        loop=replace(habits.loop, steps_in_backward=_steps_in_backward(row)),
        stand_in=habits.code is not None,
        litgpt=habits.code == "litgpt",
    )
    if isinstance(run.model, UserModel) and (run.lora or run.quantization or run.checkpointing):
        raise EstimateError(f"{row['model']} is only written for plain training")
    return run


def _choose(table: dict[str, T], row: Row, column: str) -> T:
    for pattern, choice in table.items():
        if re.search(pattern, (row.get(column) or "").lower()):
            return choice
    raise EstimateError(f"gpufit has no {column} like {row.get(column)}")


def _release(row: Row, library: str) -> tuple[int, ...] | None:
    stated = re.match(r"\d+(\.\d+)+", str((row.get("versions") or {}).get(library)))
    return tuple(map(int, stated[0].split("."))) if stated else None


def _model(row: Row, habits: Habits, models: Path) -> TransformersModel | UserModel:
    names = filter(None, [row["model"], row.get("same_dims_as")])
    paths = [path for name in names if (path := models / name / "config.json").is_file()]
    sizes = row.get("architecture") or {}
    values: dict[str, Any]
    if paths:
        values = json.loads(paths[0].read_bytes())
    elif "kv_heads" in sizes and not any("expert" in name for name in sizes):
        values = {key: sizes[name] for name, key in LLAMA_KEYS.items() if name in sizes}
        values["model_type"] = "llama"
    else:
        return _own_model(row, habits)
    if habits.code == "litgpt":
        values["tie_word_embeddings"] = False
    if row.get("num_classes"):
        values |= {"id2label": None, "label2id": None, "num_labels": row["num_classes"]}
    return TransformersModel(row["model"], json.dumps(values))


def _own_model(row: Row, habits: Habits) -> UserModel:
    sizes = row.get("architecture") or {}
    if row["model"].startswith("torchvision/"):
        function = "image_classifier"
    elif "widths" in sizes:
        function = "perceptron"
    elif "positions" in sizes:
        function = "language_model"
    else:
        raise EstimateError(f"{row['model']} has no config.json and no known dimensions")
    columns = ("model", "image_size", "num_classes", "seq_len", "attention")
    config = sizes | {name: row.get(name) for name in columns}
    config["plain"] = habits.plain_layers
    config["old_adam"] = habits.old_adam and _choose(OPTIMIZERS, row, "optimizer") == "adamw"
    return UserModel(f"published.workloads:{function}", json.dumps(config))


def _lora(row: Row, habits: Habits, weights: Dtype) -> Lora | None:
    if not (lora := row.get("lora")):
        return None
    targets = lora.get("targets")
    if targets in ("all-linear", ["all-linear"]):
        targets = "all-linear"
    elif isinstance(targets, list):
        kinds = LAYER_KINDS if habits.code else {}
        modules = [name for name in targets if name not in kinds]
        targets = (*modules, *lora_targets(kinds[name] for name in targets if name in kinds))
    dtype = weights if habits.adapters_as_weights else "fp32"
    return Lora(lora["rank"], targets, lora.get("dropout") or 0.0, dtype)


def _quantization(row: Row, habits: Habits, dtype: Dtype) -> Quantization | None:
    if not (name := row.get("quantization")):
        return None
    if not re.search("[nf][fp]4|int8|8.?bit", name):
        raise EstimateError(f"gpufit has no quantization like {name}")
    release = _release(row, "bitsandbytes")
    return Quantization(
        4 if "4" in name else 8,
        "fp16" if dtype == "fp32" else dtype,  # either 16-bit type takes the same room
        double=name.endswith("-dq") or name.startswith("torchao"),
        upcasts=habits.upcasts,
        holds_inputs=release is not None and release < (0, 43, 2),
    )


def _head(row: Row, habits: Habits) -> Head:
    if habits.code == "litgpt":
        return "sliced" if row.get("lora") else "sliced-loss"
    unchunked = "unchunked" in (row.get("config_overrides") or {}).get("loss", "")
    return "chunked" if habits.code == "torchtune" and not unchunked else "model"


def _steps_in_backward(row: Row) -> bool:
    overrides = row.get("config_overrides") or {}
    return bool(overrides.get("optimizer_in_bwd")) or "in backward" in row["optimizer"]

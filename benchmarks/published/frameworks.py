"""The config of a run in a framework that gpufit has a dialect for.

It is the source's own file where there is one. Otherwise it restates the source's script or flags
in the framework's keys.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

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

_LITGPT_LAYERS = ("query", "key", "value", "projection", "mlp", "head")
# Two of torchtune's overrides are published in words.
_TORCHTUNE_COMPONENTS = {
    "unchunked cross-entropy": "torch.nn.CrossEntropyLoss",
    "AdamW8bit": "bitsandbytes.optim.AdamW8bit",
}


def framework_question(row: Row, data: Path, models: Path, scratch: Path) -> Question:
    own = data / row["config_file"] if row.get("config_file") else None
    if row["framework"] == "hf-trainer":
        return _trainer(row, own, models, scratch)
    if own and row.get("config_overrides"):
        return Question(_overridden(own, row["config_overrides"], scratch))
    if own:
        return Question(own)
    if row["framework"] == "litgpt":
        return Question(write_config(stated(_litgpt(row)), scratch))
    raise UnreachableError("the row names no torchtune config")


def _overridden(own: Path, overrides: dict[str, Any], scratch: Path) -> Path:
    """Return a copy with the `key=value` arguments of `tune run` written into it."""
    yaml = YAML()  # it keeps the header, which names the model
    settings = yaml.load(own)
    for key, value in overrides.items():
        *parents, name = key.split(".")
        block = settings
        for parent in parents:
            block = block[parent]
        if isinstance(block.get(name), dict):
            block[name]["_component_"] = _TORCHTUNE_COMPONENTS.get(value, value)
        else:
            block[name] = value
    yaml.dump(settings, scratch / own.name)
    return scratch / own.name


def _litgpt(row: Row) -> dict[str, Any]:
    """Return the constants of a script from before LitGPT had config files, under today's keys."""
    quantization = row.get("quantization")
    settings = {
        "checkpoint_dir": f"checkpoints/{row['model']}",
        "precision": {"pure-bf16": "bf16-true", "amp-bf16": "bf16-mixed"}[row["precision"]],
        "quantize": quantization.replace("bnb-", "bnb.") if quantization else None,
        "train": {
            "global_batch_size": row["batch"] * row["grad_accum"],
            "micro_batch_size": row["batch"],
            "max_seq_length": row["seq_len"],
        },
    }
    if lora := row.get("lora"):
        settings |= {"lora_r": lora["rank"], "lora_dropout": lora["dropout"]}
        settings |= {f"lora_{layer}": layer in lora["targets"] for layer in _LITGPT_LAYERS}
    return settings


def _trainer(row: Row, own: Path | None, models: Path, scratch: Path) -> Question:
    """The sources pass these as flags, some on top of a file of defaults."""
    settings = {
        "model_name_or_path": str(model_folder(row, models, scratch) or row["model"]),
        "output_dir": "out",
        "per_device_train_batch_size": row["batch"],
        "gradient_accumulation_steps": row.get("grad_accum"),
        "gradient_checkpointing": row.get("checkpointing"),
        "optim": optimizer_of(row),
        "max_seq_length": row.get("seq_len"),
        "torch_dtype": DTYPES[weights_of(row)],
        "attn_implementation": attention_of(row),
        "bf16": autocast_of(row) == "bf16",
        "fp16": autocast_of(row) == "fp16",
    }
    if lora := row.get("lora"):
        settings["use_peft"] = True
        settings["lora_r"], settings["lora_dropout"] = lora["rank"], lora["dropout"]
        settings["lora_target_modules"] = lora["targets"]
    if quantization := row.get("quantization"):
        settings["load_in_4bit" if "4" in quantization else "load_in_8bit"] = True
        settings["use_bnb_nested_quant"] = quantization.endswith("-dq")
    if says(row, "Packed dataset"):
        settings["packing"] = True
    if own:
        settings |= YAML(typ="safe").load(own)
    if "use_flash_attn" in settings:  # the script's own switch for it
        del settings["attn_implementation"]
    return Question(write_config(stated(settings), scratch), {"task": task_of(row)})

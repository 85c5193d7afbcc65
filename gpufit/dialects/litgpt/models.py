"""From LitGPT's names, folders and `model_config` blocks to the nearest Transformers model."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpufit.config.config import Config
from gpufit.core.doubts import Notes
from gpufit.core.errors import GpufitError
from gpufit.core.run import Run
from gpufit.dialects.common.native import has_dimensions, hub_id
from gpufit.documents import read_document
from gpufit.models.card import ModelCard

# From its config.py, where the name or the length is not the hub's.
_HUB_IDS = {
    "tiny-llama-1.1b": "TinyLlama/TinyLlama-1.1B-intermediate-step-1431k-3T",
    "tiny-llama-1.1b-chat": "TinyLlama/TinyLlama-1.1B-Chat-v1.0",
    "micro-llama-300M": "keeeeenw/MicroLlama",
}
_BLOCK_SIZES = {
    "pythia-14m": 512,
    "pythia-31m": 1024,
    **dict.fromkeys(["gemma-2b", "gemma-7b", "mistral-7b-v0.1", "mistral-7b-instruct-v0.1"], 4096),
}


def hub_id_of(folder_or_name: str) -> str | None:
    """Returns the hub's name for a model. LitGPT downloads one to checkpoints/<org>/<name>."""
    parts = re.split(r"[/\\]", folder_or_name.rstrip("/\\"))
    if len(parts) > 1 and parts[-2] not in ("checkpoints", ".", ""):
        return "/".join(parts[-2:])
    return _HUB_IDS.get(parts[-1]) or hub_id(parts[-1]) or None


def block_size(card: ModelCard) -> int | None:
    """Returns the length that pretraining fills, and beyond which LitGPT refuses a sample."""
    is_published = card.path is not None
    known = _BLOCK_SIZES.get(card.name.rpartition("/")[2].lower()) if is_published else None
    return known or card.max_length


def own_card(config: Config, name: str | None) -> ModelCard | None:
    """Returns the Transformers model nearest to a `model_config` block, with LitGPT's defaults."""
    if not isinstance(config.get("model_config"), dict):
        return None

    def size(key: str, default: int) -> int:
        return config.count(("model_config", key)) or default

    width, heads, multiple = size("n_embd", 4096), size("n_head", 32), size("padding_multiple", 512)
    padded_vocabulary = -(-size("vocab_size", 50254) // multiple) * multiple
    values = {
        "model_type": "llama" if _is_gated(config) else "gpt_neox",
        "vocab_size": size("padded_vocab_size", padded_vocabulary),
        "max_position_embeddings": size("block_size", 4096),
        "num_hidden_layers": size("n_layer", 16),
        "hidden_size": width,
        "intermediate_size": size("intermediate_size", 4 * width),
        "num_attention_heads": heads,
        "num_key_value_heads": size("n_query_groups", heads),
        "head_dim": size("head_size", width // heads),
    }
    if not _is_gated(config):
        values["use_parallel_residual"] = config.flag("model_config.parallel_residual", True)
    return ModelCard(name or "the model", values)


def _is_gated(config: Config) -> bool:
    return bool(config.get("model_config.mlp_class_name", "GptNeoxMLP") != "GptNeoxMLP")


def doubt_model(config: Config, card: ModelCard, run: Run, notes: Notes) -> None:
    """Adds a doubt for each way in which LitGPT would build or run another model than this."""
    saved, values, length = _saved_config(config), card.values, run.seq_len or 0
    if not has_dimensions(card, saved.get("n_layer"), saved.get("n_embd")):
        message = f"The checkpoint's model_config.yaml describes another model than {card.name}"
        notes.doubt(f"{message}: pass --set model=NAME_OR_FOLDER.", "either")
    if (limit := block_size(card)) and length > limit:
        notes.doubt(f"LitGPT refuses a sample over {limit:,} tokens with {card.name}.", "adds")
    if config.card is None and not _is_gated(config):
        is_wider = values["head_dim"] * values["num_attention_heads"] > values["hidden_size"]
        if is_wider or config.get("model_config.norm_class_name") == "RMSNorm":
            notes.doubt("This head size or norm is not modelled beside GptNeoxMLP.", "adds")


def _saved_config(config: Config) -> dict[str, Any]:
    """Returns the file in the checkpoint's folder from which fine-tuning builds its model."""
    if folder := config.text("checkpoint_dir"):
        for base in (Path(), config.document.path.parent):
            with suppress(GpufitError):
                return read_document(base / folder / "model_config.yaml").data
    return {}

"""Frameworks with model code of their own, traced through the Transformers version of a model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from gpufit.core.doubts import Notes
from gpufit.core.run import Run
from gpufit.dialects.common.pretrained import pretrained_run
from gpufit.dialects.dialect import Setup
from gpufit.models.card import ModelCard

# What Transformers' architectures call each kind of linear layer. Some fuse several in one.
_FUSED_ATTENTION = "qkv_proj query_key_value c_attn"
_LAYER_NAMES = {
    "query": f"q_proj {_FUSED_ATTENTION}",
    "key": f"k_proj {_FUSED_ATTENTION}",
    "value": f"v_proj {_FUSED_ATTENTION}",
    "projection": "o_proj out_proj dense",
    "mlp": "gate_proj up_proj down_proj gate_up_proj fc1 fc2 dense_h_to_4h dense_4h_to_h",
    "head": "lm_head embed_out",
}
_PUBLISHERS = {
    "codellama": "codellama",
    "llama": "meta-llama",
    "meta-llama": "meta-llama",
    "qwen": "Qwen",
    "gemma": "google",
    "phi": "microsoft",
    "mistral": "mistralai",
    "pythia": "EleutherAI",
    "tinyllama": "TinyLlama",
    "smollm": "HuggingFaceTB",
    "falcon": "tiiuae",
    "stablelm": "stabilityai",
}


def hub_id(name: str) -> str:
    """From a model's name without its publisher."""
    found = (org for family, org in _PUBLISHERS.items() if name.lower().startswith(family))
    return "/".join(filter(None, [next(found, None), name]))


def has_dimensions(card: ModelCard, layers: int | None, width: int | None) -> bool:
    """Returns whether a model has this depth and width, as far as its config.json states them."""
    stated = {"num_hidden_layers": layers, "hidden_size": width}
    return all(card.values.get(key, size) == size for key, size in stated.items() if size)


def lora_targets(kinds: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({name for kind in kinds for name in _LAYER_NAMES[kind].split()}))


def native_run(setup: Setup, framework: str, card: ModelCard, notes: Notes) -> Run:
    notes.assumptions.append(
        f"The Transformers version of {card.name} stands in for {framework}'s, with a wider margin."
    )
    run = pretrained_run(setup, notes, "causal-lm", card)
    # Both frameworks attend without a mask or a score matrix, unless the scores are capped.
    capped = card.values.get("attn_logit_softcapping")
    return replace(run, attention="eager" if capped else "flash", padded=False, stand_in=True)

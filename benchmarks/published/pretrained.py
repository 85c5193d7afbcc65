"""The workload of a hand-written loop over a Transformers model, with peft and bitsandbytes."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import repeat_kv

from gpufit import Workload
from published.workloads import Config, own_optimizer

_AUTO_CLASSES = {
    "causal-lm": "AutoModelForCausalLM",
    "masked-lm": "AutoModelForMaskedLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
    "sequence-classification": "AutoModelForSequenceClassification",
    "image-classification": "AutoModelForImageClassification",
    "feature-extraction": "AutoModel",
}


def workload(config: Config) -> Workload:
    spec = config["model"]
    model = _base_model(spec)
    if spec["quantization"]:
        _quantize(model, spec["quantization"], getattr(torch, spec["compute_dtype"]))
    if config.get("gradient_checkpointing"):
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if spec["lora"]:
        model = _with_lora(model, spec)
    loss = _feature_loss if spec["task"] == "feature-extraction" else None
    return Workload(model, partial(_batch, spec), loss, own_optimizer(config))


def _base_model(spec: Config) -> Any:
    config = transformers.AutoConfig.from_pretrained(spec["folder"])
    config.use_cache = spec["use_cache"]
    if spec["num_classes"]:
        config.num_labels = spec["num_classes"]
    attention = spec["attention"]
    if spec["expands_keys"]:
        attention = "expanded"
        transformers.AttentionInterface.register(attention, _expanded_attention)
    auto_class = getattr(transformers, _AUTO_CLASSES[spec["task"]])
    model = auto_class.from_config(config, attn_implementation=attention)
    return model.to(getattr(torch, spec["weights"]))


def _expanded_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *_: Any,
    **__: Any,
) -> tuple[torch.Tensor, None]:
    """SDPA with keys and values for every head, so that the memory-efficient kernel takes them."""
    groups = query.shape[1] // key.shape[1]
    key, value = repeat_kv(key, groups), repeat_kv(value, groups)
    output = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    return output.transpose(1, 2).contiguous(), None


def _quantize(model: Any, method: str, compute: torch.dtype) -> None:
    """Do what `from_pretrained` does with a BitsAndBytesConfig, which it needs weights for."""
    import bitsandbytes as bnb

    kind = method.split("-")[1]  # as in bnb-nf4-dq
    options = {"compress_statistics": method.endswith("-dq"), "quant_type": kind}
    for name, linear in list(model.base_model.named_modules()):
        if isinstance(linear, torch.nn.Linear):
            sizes = linear.in_features, linear.out_features
            layer = bnb.nn.Linear4bit(*sizes, compute_dtype=compute, **options)
            with torch.device("cpu"):  # bitsandbytes computes its table of codes on the way
                packed, state = bnb.functional.quantize_4bit(linear.weight.to(compute), **options)
            layer.weight = bnb.nn.Params4bit(
                packed, quant_state=state, bnb_quantized=True, **options
            )
            layer.bias = linear.bias
            model.base_model.set_submodule(name, layer)
    model.is_loaded_in_4bit = True


def _with_lora(model: Any, spec: Config) -> Any:
    import peft

    lora = spec["lora"]
    config = peft.LoraConfig(
        r=lora["rank"], target_modules=lora["targets"], lora_dropout=lora.get("dropout") or 0.0
    )
    return peft.get_peft_model(model, config)


def _batch(spec: Config, rows: int) -> dict[str, torch.Tensor]:
    classes = torch.zeros(rows, dtype=torch.long)
    if spec["task"] == "image-classification":
        images = torch.zeros(rows, *spec["image_shape"], dtype=getattr(torch, spec["weights"]))
        return {"pixel_values": images, "labels": classes}
    batch = {"input_ids": torch.ones(rows, spec["seq_len"], dtype=torch.long)}
    if spec["pads"]:
        batch["attention_mask"] = torch.ones_like(batch["input_ids"])
        batch["attention_mask"][-1, -1] = 0
    if spec["task"] == "sequence-classification":
        batch["labels"] = classes
    elif spec["task"] != "feature-extraction":
        batch["labels"] = torch.ones(rows, spec["target_len"] or spec["seq_len"], dtype=torch.long)
    return batch


def _feature_loss(model: torch.nn.Module, batch: dict[str, torch.Tensor]) -> Any:
    outputs = model(**batch)
    return outputs.last_hidden_state.float().pow(2).mean(), outputs

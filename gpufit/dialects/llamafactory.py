"""LLaMA-Factory. Checkpointing and LoRA are on by default, and what trains is raised to fp32."""

from __future__ import annotations

from dataclasses import replace

from gpufit.config.config import Changes, Config
from gpufit.config.keys import addable, existing
from gpufit.config.settings import Settings
from gpufit.config.step import Step
from gpufit.core.doubts import Notes
from gpufit.core.run import Dtype, Lora, Quantization, Run
from gpufit.dialects.common import preferences, trainer, trainer_levers
from gpufit.dialects.dialect import Dialect, Offer, Setup
from gpufit.dialects.options.llamafactory import OPTIONS

KEYS = {
    **trainer.KEYS,
    "seq_len": addable("cutoff_len", default=2048),
    "checkpointing": addable("disable_gradient_checkpointing"),
    "attention": existing("flash_attn"),
}
_ATTENTIONS = {"disabled": "eager", "fa2": "flash_attention_2", "fa3": "flash_attention_3"}
_STAGES = ("pt", "sft", "rm", "ppo", "dpo", "kto")


def detect(config: Config) -> bool:
    has_own_keys = config.has("finetuning_type", "cutoff_len", "template")
    return config.has("model_name_or_path") and (has_own_keys or config.get("stage") in _STAGES)


def read(config: Config) -> Settings:
    if not config.is_on("do_train"):
        raise config.error(
            "do_train",
            "this LLaMA-Factory file does not train: it lacks `do_train: true`",
            "Pass the training file, not the one for inference or export.",
        )
    keys = trainer.find_keys(config, KEYS)
    uses_adapters = config.get("finetuning_type", "lora") in ("lora", "oft")
    is_disabled = config.flag(keys.of("checkpointing"))
    settings = trainer.read(
        keys,
        weights=_weights(config, uses_adapters),
        autocast=trainer.autocast(config),
        uses_adapters=uses_adapters,
        checkpointing=not is_disabled or config.is_on("gradient_checkpointing"),
    )
    is_layerwise = any(
        config.is_on(f"use_{name}") and config.is_on(f"{name}_layerwise")
        for name in ("galore", "apollo")
    )
    return replace(
        settings,
        accumulates=settings.accumulates and not is_layerwise,
        batch_affects_results=preferences.KTO_REASON if _method(config) == "kto" else None,
        evaluates=settings.evaluates and config.is_on("val_size", "eval_dataset"),
    )


def _weights(config: Config, uses_adapters: bool) -> Dtype | None:
    if config.flag("pure_bf16"):
        return "bf16"
    return trainer.checkpoint_dtype(config) if uses_adapters else "fp32"


def _attention(config: Config) -> str:
    stated = str(config.get("flash_attn", "auto"))
    return _ATTENTIONS.get(stated, stated)


def _method(config: Config) -> str:
    stage, loss = config.text("stage") or "sft", config.get("pref_loss")
    return str(loss) if stage == "dpo" and loss in ("orpo", "simpo") else stage


def describe(setup: Setup, notes: Notes) -> Run:
    config, method = setup.config, _method(setup.config)
    run = trainer.describe(setup, notes, "causal-lm", _attention(config))
    if method == "ppo":
        notes.doubt("Generation (stage: ppo) is not modelled.", "either")
    if (kind := config.get("finetuning_type", "lora")) not in ("lora", "full"):
        notes.doubt(f"finetuning_type: {kind} is not modelled.", "either")
    uses_liger = config.flag("enable_liger_kernel") and trainer.liger_applies(config)
    packed = config.flag("packing", method == "pt") or config.flag("neat_packing")
    shares_base = setup.settings.uses_adapters and not config.is_on("ref_model")
    run = replace(
        run,
        head="fused" if uses_liger and method in ("pt", "sft") else "model",
        preference=preferences.of(method, shares_base),
        padded=False if packed and method == "pt" else None,
    )
    return _with_adapters(config, run, notes) if setup.settings.uses_adapters else run


def _with_adapters(config: Config, run: Run, notes: Notes) -> Run:
    targets = config.names("lora_target")
    lora = Lora(
        config.count("lora_rank") or 8,
        "all-linear" if targets in ((), ("all",)) else targets,
        config.number("lora_dropout"),
        also_trained=config.names("additional_target"),
    )
    if not config.is_on("quantization_bit"):
        return replace(run, lora=lora)
    if (method := config.get("quantization_method", "bnb")) not in ("bnb", "bitsandbytes"):
        notes.doubt(f"Quantization by {method} is not modelled.", "either")
    quantization = Quantization(
        8 if config.number("quantization_bit") > 4 else 4,
        run.autocast or run.weights,
        double=config.flag("double_quantization", True),
    )
    return replace(run, lora=lora, quantization=quantization)


def _checkpointing(setup: Setup, on: bool) -> Offer:
    changes: Changes = {setup.keys.slot("checkpointing"): not on}
    if not on and setup.config.is_on("gradient_checkpointing"):
        changes["gradient_checkpointing"] = False
    return Offer(changes)


def _chunked_loss(setup: Setup) -> Offer | None:
    if _method(setup.config) not in ("pt", "sft"):
        return None
    return trainer_levers.liger(setup, "enable_liger_kernel")


def _optimizer(setup: Setup) -> Offer | None:
    if setup.config.is_on("use_galore", "use_apollo", "use_badam", "use_adam_mini", "use_muon"):
        return None
    return trainer_levers.eight_bit_optimizer(setup)


def _lora(setup: Setup) -> Offer | None:
    if setup.config.is_on("use_galore", "use_apollo", "use_badam"):
        return None
    return Offer({"finetuning_type": "lora"})


def _quantize(setup: Setup) -> Offer | None:
    config = setup.config
    is_refused = config.is_on("resize_vocab", "pissa_init", "fp8")
    if is_refused or not setup.settings.uses_adapters or 0 < config.number("quantization_bit") <= 4:
        return None
    return Offer({"quantization_bit": 4})


def repairs(setup: Setup) -> list[Step]:
    attention = _attention(setup.config)
    steps = trainer_levers.repairs(setup, attention, _without_bf16, {"flash_attn": "sdpa"})
    # A frozen base in the checkpoint's bf16 needs no repair once fp16 autocast covers it.
    return [step for step in steps if step.edits]


def _without_bf16(setup: Setup) -> tuple[Changes, str]:
    changes, warning = trainer_levers.without_bf16(setup)
    if setup.config.flag("pure_bf16"):
        return {"pure_bf16": False, **changes}, warning
    return changes, warning


DIALECT = Dialect(
    name="llamafactory",
    detect=detect,
    read=read,
    describe=describe,
    levers=trainer_levers.LEVERS
    | {
        "checkpointing": _checkpointing,
        "chunked-loss": _chunked_loss,
        "optimizer": _optimizer,
        "lora": _lora,
        "quantize": _quantize,
    },
    options=OPTIONS,
    repairs=repairs,
    link=trainer.link,
    trial_overrides=trainer.trial_overrides,
)

"""LLaMA-Factory. Checkpointing and LoRA are on by default, and what trains is raised to fp32."""

from __future__ import annotations

from dataclasses import replace

from gpufit.config.dialect import AMPERE, Capability, Changes, Dialect
from gpufit.config.source import Source
from gpufit.config.step import Notes, Step
from gpufit.core.run import Dtype, Lora, Quantization, Run
from gpufit.dialects.common import preferences
from gpufit.dialects.common.pretrained import card_of, note_unmodelled, pretrained_run
from gpufit.dialects.common.steps import off_bf16, to_4bit_base, to_lora
from gpufit.dialects.common.trainer import Trainer

_ATTENTIONS = {"disabled": "eager", "fa2": "flash_attention_2", "fa3": "flash_attention_3"}


class LlamaFactory(Trainer):
    name = "llamafactory"
    keys = {
        **Trainer.keys,
        "seq_len": ["cutoff_len"],
        "checkpointing": ["disable_gradient_checkpointing"],
        "attention": ["flash_attn"],
    }
    addable = {**Trainer.addable, "seq_len": "cutoff_len"}
    defaults = {**Trainer.defaults, "seq_len": 2048}
    unmodelled = {
        **Trainer.unmodelled,
        "use_unsloth": "Unsloth",
        "use_unsloth_gc": "Unsloth's checkpointing",
        "use_galore": "GaLore",
        "use_apollo": "APOLLO",
        "use_badam": "BAdam",
        "use_adam_mini": "Adam-mini",
        "use_muon": "Muon",
        "use_kt": "KTransformers",
        "use_llama_pro": "LLaMA Pro",
        "upcast_layernorm": "Layer norms in fp32",
        "fp8": "fp8",
    }

    @classmethod
    def recognises(cls, source: Source) -> bool:
        own = ("finetuning_type", "cutoff_len", "template")
        return source.has("model_name_or_path") and (
            source.has(*own) or source.get("stage") in ("pt", "sft", "rm", "ppo", "dpo", "kto")
        )

    def check(self) -> None:
        if not self.source.is_on("do_train"):
            raise self.source.error(
                "do_train",
                "this LLaMA-Factory file does not train: it lacks `do_train: true`",
                "Pass the training file, not the one for inference or export.",
            )

    @property
    def checkpointing(self) -> bool:
        disabled = self.source.flag(self.key("checkpointing"))
        return not disabled or self.source.is_on("gradient_checkpointing")

    @property
    def uses_adapters(self) -> bool:
        return bool(self.source.get("finetuning_type", "lora") in ("lora", "oft"))

    @property
    def weights(self) -> Dtype | None:
        if self.source.flag("pure_bf16"):
            return "bf16"
        return super().weights if self.uses_adapters else "fp32"

    @property
    def attention(self) -> str | None:
        stated = str(self.source.get(self.key("attention"), "auto"))
        return _ATTENTIONS.get(stated, stated)

    @property
    def evaluates(self) -> bool:
        return super().evaluates and self.source.is_on("val_size", "eval_dataset")

    @property
    def _method(self) -> str:
        stage, loss = self.source.text("stage") or "sft", self.source.get("pref_loss")
        return str(loss) if stage == "dpo" and loss in ("orpo", "simpo") else stage

    def describe(self, notes: Notes, capability: Capability) -> Run:
        source, method = self.source, self._method
        run = self.trainer_run(notes, "causal-lm")
        if method == "ppo":
            notes.doubts.append("Generation (stage: ppo) is not modelled.")
        if (kind := source.get("finetuning_type", "lora")) not in ("lora", "full"):
            notes.doubts.append(f"finetuning_type: {kind} is not modelled.")
        fused = (
            source.flag("enable_liger_kernel") and self.liger_applies and method in ("pt", "sft")
        )
        packed = source.flag("packing", method == "pt") or source.flag("neat_packing")
        shares_base = self.uses_adapters and not source.is_on("ref_model")
        run = replace(
            run,
            head="fused" if fused else "model",
            preference=preferences.of(method, shares_base),
            padded=False if packed and method == "pt" else None,
        )
        return self._with_adapters(run, notes) if self.uses_adapters else run

    def _with_adapters(self, run: Run, notes: Notes) -> Run:
        source = self.source
        targets = source.names("lora_target")
        lora = Lora(
            source.count("lora_rank") or 8,
            "all-linear" if targets in ((), ("all",)) else targets,
            source.number("lora_dropout"),
            also_trained=source.names("additional_target"),
        )
        if not source.is_on("quantization_bit"):
            return replace(run, lora=lora)
        if (method := source.get("quantization_method", "bnb")) not in ("bnb", "bitsandbytes"):
            notes.doubts.append(f"Quantization by {method} is not modelled.")
        quantization = Quantization(
            8 if source.number("quantization_bit") > 4 else 4,
            run.autocast or run.weights,
            double=source.flag("double_quantization", True),
        )
        return replace(run, lora=lora, quantization=quantization)

    @property
    def accumulates(self) -> bool:
        layerwise = any(
            self.source.is_on(f"use_{name}") and self.source.is_on(f"{name}_layerwise")
            for name in ("galore", "apollo")
        )
        return super().accumulates and not layerwise

    @property
    def batch_matters(self) -> str | None:
        return preferences.KTO_REASON if self._method == "kto" else None

    def with_checkpointing(self) -> Step | None:
        if self.checkpointing:
            return None
        changes = {self.key("checkpointing"): False}
        return self.step("checkpointing", changes, "speed", "recomputes activations")

    def checkpointing_off(self) -> Changes:
        changes: Changes = {"disable_gradient_checkpointing": True}
        if self.source.is_on("gradient_checkpointing"):
            changes["gradient_checkpointing"] = False
        return changes

    def with_chunked_loss(self) -> Step | None:
        return self.with_liger("enable_liger_kernel") if self._method in ("pt", "sft") else None

    def with_optimizer(self) -> Step | None:
        own = self.source.is_on(
            "use_galore", "use_apollo", "use_badam", "use_adam_mini", "use_muon"
        )
        return None if own else super().with_optimizer()

    def with_lora(self) -> Step | None:
        if self.uses_adapters or self.source.is_on("use_galore", "use_apollo", "use_badam"):
            return None
        changes = {"finetuning_type": "lora"}
        return to_lora(self, changes)

    def with_quantize(self) -> Step | None:
        refused = self.source.is_on("resize_vocab", "pissa_init", "fp8")
        if refused or not self.uses_adapters or 0 < self.source.number("quantization_bit") <= 4:
            return None
        changes = {"quantization_bit": 4}
        return to_4bit_base(self, changes)

    def repairs(self, capability: Capability) -> list[Step]:
        # A frozen base in the checkpoint's bf16 needs no repair once fp16 autocast covers it.
        return [step for step in super().repairs(capability) if step.edits]

    def without_bf16(self) -> tuple[Changes, str]:
        changes, warning = super().without_bf16()
        return (
            {"pure_bf16": False, **changes} if self.source.flag("pure_bf16") else changes
        ), warning


class LlamaFactoryV1(Dialect):
    """The files of its second trainer, which USE_V1=1 selects."""

    name = "llamafactory-v1"
    addable = {
        "micro_batch": "micro_batch_size",
        "seq_len": "cutoff_len",
        "checkpointing": "enable_activation_checkpointing",
    }
    keys = {
        **{setting: [key] for setting, key in addable.items()},
        "model": ["model"],
        "global_batch": ["global_batch_size"],
        "precision": ["bf16"],
    }
    defaults = {"micro_batch": 1, "seq_len": 2048, "checkpointing": True}

    @classmethod
    def recognises(cls, source: Source) -> bool:
        own = ("model_class", "peft_config", "dist_config", "kernel_config", "train_dataset")
        return (
            isinstance(source.get("model"), str) and source.has("cutoff_len") and source.has(*own)
        )

    @property
    def precision(self) -> str | None:
        return "amp-bf16" if self.source.flag("bf16", True) else "fp32"

    def describe(self, notes: Notes, capability: Capability) -> Run:
        source, card = self.source, card_of(self)
        run = pretrained_run(self, notes, "causal-lm", card)
        features = {"dist_config": "Sharding", "quant_config": "Quantization"}
        note_unmodelled(self, {**features, "optim_config": "The optimizer"}, notes)
        run = replace(run, autocast=None if self.precision == "fp32" else "bf16", stand_in=True)
        if source.get("peft_config.name") != "lora":
            return run
        targets = source.names("peft_config.target_modules")
        lora = Lora(
            source.count("peft_config.r") or 8,
            "all-linear" if targets in ((), ("all",)) else targets,
            source.number("peft_config.lora_dropout", 0.05),
        )
        return replace(run, weights=card.dtype, lora=lora)

    @property
    def accumulates(self) -> bool:
        return True

    def batch_changes(self, size: int) -> Changes:
        return {self.slot("micro_batch"): size, "global_batch_size": self.global_batch}

    def one_gpu_changes(self, world_size: int) -> Changes:
        return {"global_batch_size": self.count("global_batch") or self.micro_batch * world_size}

    def with_precision(self, capability: Capability) -> Step | None:
        return super().with_precision(capability) if capability >= AMPERE else None

    def repairs(self, capability: Capability) -> list[Step]:
        if capability >= AMPERE or self.precision == "fp32":
            return []
        return [off_bf16(self, {"bf16": False}, None)]

"""LitGPT. Accumulation is derived from the global batch, and there is no checkpointing."""

from __future__ import annotations

import re
from dataclasses import replace

from gpufit.config.dialect import AMPERE, Capability, Changes, Dialect
from gpufit.config.source import Source
from gpufit.config.step import Notes, Step
from gpufit.core.run import Loop, Lora, Quantization, Run
from gpufit.dialects.common.devices import devices_in, to_one_device
from gpufit.dialects.common.native import hub_id, lora_targets, native_run
from gpufit.dialects.common.optimizers import is_32bit_adam, traced_optimizer
from gpufit.dialects.common.precision import LIGHTNING_PRECISIONS, dtypes
from gpufit.dialects.common.pretrained import card_of
from gpufit.dialects.common.steps import FP16_WARNING, off_bf16, to_4bit_base, to_8bit_optimizer
from gpufit.documents import REMOVE, KeyPath
from gpufit.models.card import ModelCard

_LORA_DEFAULTS = {
    **dict.fromkeys(["query", "value"], True),
    **dict.fromkeys(["key", "projection", "mlp", "head"], False),
}
# LitGPT's own names for models, where they are not the hub's.
_HUB_IDS = {"tiny-llama-1.1b": "TinyLlama/TinyLlama-1.1B-intermediate-step-1431k-3T"}


class LitGpt(Dialect):
    name = "litgpt"
    keys = {
        "model": ["checkpoint_dir", "model_name"],
        "micro_batch": ["train.micro_batch_size"],
        "global_batch": ["train.global_batch_size"],
        "seq_len": ["train.max_seq_length"],
        "layers": ["model_config.n_layer"],
        "precision": ["precision"],
        "optimizer": ["optimizer.class_path", "optimizer"],
    }
    addable = {
        "micro_batch": "train.micro_batch_size",
        "seq_len": "train.max_seq_length",
        "precision": "precision",
        "optimizer": "optimizer",
    }

    @classmethod
    def recognises(cls, source: Source) -> bool:
        batch = source.has("train.micro_batch_size", "train.global_batch_size")
        return batch and source.has("checkpoint_dir", "model_name", "model_config", "out_dir")

    @property
    def _pretrains(self) -> bool:
        return self.source.get("checkpoint_dir") is None and self.source.has(
            "model_name", "model_config"
        )

    @property
    def _is_lora(self) -> bool:
        return any(key.startswith("lora_") for key in self.source.data) or self.source.is_on(
            "quantize"
        )

    def count(self, setting: str) -> int | None:
        batches = {"micro_batch": (1, 4), "global_batch": (16, 512)}
        return super().count(setting) or batches.get(setting, (None, None))[self._pretrains]

    @property
    def micro_batch(self) -> int:
        return self.source.count(self.key("micro_batch")) or self.count("micro_batch") or 1

    @property
    def stated_model(self) -> str | None:
        parts = re.split(r"[/\\]", (super().stated_model or "").rstrip("/\\"))
        if len(parts) > 1 and parts[-2] not in ("checkpoints", ".", ""):
            return "/".join(parts[-2:])
        return _HUB_IDS.get(parts[-1]) or hub_id(parts[-1]) or None

    def model_names(self) -> list[str]:
        if "model" in self.source.hints.facts:
            return super().model_names()
        if self.source.is_on("model_config"):
            return []
        return [name for name in (super().stated_model, self.model) if name]

    @property
    def stated_world_size(self) -> int:
        return devices_in(self.source, ())

    @property
    def eval_batch(self) -> int | None:
        return self.micro_batch

    @property
    def seq_len(self) -> int | None:
        """Pretraining fills the model's block; fine-tuning goes by its longest sample."""
        card = self._own_card() or self.source.card
        return super().seq_len or (card.max_length if card and self._pretrains else None)

    @property
    def precision(self) -> str | None:
        return LIGHTNING_PRECISIONS.get(str(self.source.get("precision", "bf16-mixed")))

    @property
    def from_scratch(self) -> bool:
        return self._pretrains and not self.source.is_on("initial_checkpoint_dir", "resume")

    @property
    def loop(self) -> Loop:
        return Loop(zero_grad="after-step", clips=self._pretrains)

    def _own_card(self) -> ModelCard | None:
        """The Transformers model nearest to a `model_config` block. The defaults are LitGPT's."""
        if not isinstance(self.source.get("model_config"), dict):
            return None

        def size(name: str, default: int) -> int:
            return self.source.count(("model_config", name)) or default

        gated = self.source.get("model_config.mlp_class_name", "GptNeoxMLP") != "GptNeoxMLP"
        width, heads = size("n_embd", 4096), size("n_head", 32)
        values = {
            "model_type": "llama" if gated else "gpt_neox",
            "vocab_size": size("padded_vocab_size", size("vocab_size", 50254)),
            "max_position_embeddings": size("block_size", 4096),
            "num_hidden_layers": size("n_layer", 16),
            "hidden_size": width,
            "intermediate_size": size("intermediate_size", 4 * width),
            "num_attention_heads": heads,
            "num_key_value_heads": size("n_query_groups", heads),
            "head_dim": size("head_size", width // heads),
        }
        return ModelCard(self.model or "the model", values)

    def describe(self, notes: Notes, capability: Capability) -> Run:
        source = self.source
        card = source.card or self._own_card() or card_of(self)
        card = card.changed(tie_word_embeddings=source.is_on("train.tie_embeddings"))
        if source.is_on("model_config.n_expert") or self.precision is None:
            notes.doubts.append("This model_config or precision is not modelled.")
        if self._pretrains:
            notes.assumptions.append("What torch.compile saves in pretraining is not counted.")
        elif not self._is_lora:
            notes.assumptions.append("The file has no lora_ keys, so all weights are trained.")
        weights, autocast = dtypes(self, "amp-fp16" if self._falls_back(capability) else None)
        optimizer = traced_optimizer(self.optimizer or "AdamW", notes)
        run = replace(
            native_run(self, "LitGPT", card, notes),
            weights=weights,
            autocast=autocast,
            optimizer="adamw-fused" if optimizer == "adamw" and self._pretrains else optimizer,
            litgpt=True,
            head="sliced" if self._is_lora else "sliced-loss",
        )
        if not self._is_lora:
            return run
        kinds = [kind for kind, on in _LORA_DEFAULTS.items() if source.flag(f"lora_{kind}", on)]
        rank, dropout = source.count("lora_r") or 8, source.number("lora_dropout", 0.05)
        run = replace(run, lora=Lora(rank, lora_targets(kinds), dropout, weights))
        if not (method := source.text("quantize")):
            return run
        stored = Quantization(
            8 if "int8" in method else 4,
            weights,
            double=method.endswith("-dq"),
            copies_embedding=True,
        )
        return replace(run, quantization=stored, optimizer="adamw-paged-32bit")

    def _falls_back(self, capability: Capability) -> bool:
        return capability < AMPERE and self.source.get("precision") is None

    @property
    def accumulates(self) -> bool:
        return True

    def batch_changes(self, size: int) -> Changes:
        """These count micro-batches, where the other intervals count optimizer steps."""
        changes: Changes = {self.slot("micro_batch"): size}
        for key in ["eval.max_iters"] + ["train.log_interval"] * (not self._pretrains):
            if count := int(self.source.number(key)):
                changes[key] = max(round(count * self.micro_batch / size), 1)
        return changes

    def one_gpu_changes(self, world_size: int) -> Changes:
        return to_one_device(self.source, ())

    def with_precision(self, capability: Capability) -> Step | None:
        if self.precision != "fp32" or capability < AMPERE or self.source.is_on("quantize"):
            return None
        return self.to_mixed_precision({"precision": "bf16-mixed"})

    def with_optimizer(self) -> Step | None:
        if self.source.is_on("quantize") or not is_32bit_adam(self.optimizer):
            return None
        slot: KeyPath | None = self.slot("optimizer")
        changes = {slot: "bitsandbytes.optim.AdamW8bit", "optimizer.init_args.fused": REMOVE}
        return to_8bit_optimizer(self, changes)

    def with_quantize(self) -> Step | None:
        source = self.source
        refused = self.stated_world_size > 1 or "AdamW" not in (self.optimizer or "AdamW")
        if refused or not self._is_lora or source.is_on("quantize"):
            return None
        precision = str(source.get("precision", "bf16-mixed")).replace("mixed", "true")
        changes = {"quantize": "bnb.nf4-dq", "precision": precision}
        return to_4bit_base(self, changes)

    def repairs(self, capability: Capability) -> list[Step]:
        if capability >= AMPERE or "bf16" not in str(self.source.get("precision")):
            return []
        half = "16-true" if self.source.is_on("quantize") else "16-mixed"
        changes = {"precision": "32-true" if self._pretrains else half}
        return [off_bf16(self, changes, None if self._pretrains else FP16_WARNING)]

"""axolotl. Its bf16 is the dtype of the weights, and it drops unknown keys without a word."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpufit.config.dialect import Capability, Changes
from gpufit.config.source import Source
from gpufit.config.step import Notes, Step
from gpufit.core.run import Dtype, Lora, Quantization, Run
from gpufit.dialects.common import preferences
from gpufit.dialects.common.pretrained import card_of
from gpufit.dialects.common.steps import to_4bit_base, to_lora
from gpufit.dialects.common.trainer import Trainer
from gpufit.documents import KeyPath

_ATTENTION_FLAGS = {
    "flash_attention": "flash_attention_2",
    "sdp_attention": "sdpa",
    "eager_attention": "eager",
    "xformers_attention": "xformers",
    "flex_attention": "flex_attention",
}
_OWN_KEYS = ("micro_batch_size", "sequence_len", "datasets", "pretraining_dataset")


class Axolotl(Trainer):
    name = "axolotl"
    addable = {
        "micro_batch": "micro_batch_size",
        "accumulation": "gradient_accumulation_steps",
        "eval_batch": "eval_batch_size",
        "seq_len": "sequence_len",
        "checkpointing": "gradient_checkpointing",
        "optimizer": "optimizer",
        "attention": "attn_implementation",
    }
    keys = {
        **{setting: [key] for setting, key in addable.items()},
        "model": ["base_model"],
        "global_batch": ["batch_size"],
        "layers": ["overrides_of_model_config.num_hidden_layers"],
    }
    defaults = {"micro_batch": 1, "seq_len": 512, "optimizer": "adamw_torch_fused"}
    unmodelled = {
        **Trainer.unmodelled,
        "fsdp_config": "FSDP",
        "layer_offloading": "Layer offloading",
        "selective_checkpointing": "Selective checkpointing",
        "peft_use_dora": "DoRA",
        "unsloth_lora_mlp": "Unsloth",
        "unsloth_lora_qkv": "Unsloth",
        "reward_model": "Reward modelling",
        "process_reward_model": "Reward modelling",
        "kd_trainer": "Distillation",
        "gptq": "GPTQ",
        "qat": "Quantization-aware training",
        "trl.use_vllm": "vLLM",
    }

    @classmethod
    def recognises(cls, source: Source) -> bool:
        own = sum(source.has(key) for key in _OWN_KEYS)
        return source.has("base_model") and (own > 1 or source.has("sequence_len", "adapter"))

    def find(self, setting: str) -> KeyPath | None:
        key = super().find(setting)
        return None if setting == "global_batch" and self.source.get(key) is None else key

    def slot(self, setting: str) -> KeyPath | None:
        derived = setting == "accumulation" and self.key("global_batch")  # both would be an error
        return None if derived else super().slot(setting)

    @property
    def eval_batch(self) -> int | None:
        return super().eval_batch or self.micro_batch

    @property
    def evaluates(self) -> bool:
        return self.source.number("val_set_size") > 0 or self.source.is_on("test_datasets")

    @property
    def checkpointing(self) -> bool:
        return self.source.is_on(self.key("checkpointing") or "gradient_checkpointing")

    @property
    def autocast(self) -> Dtype | None:
        source = self.source
        if source.get("bf16", "auto") == "auto":
            return "fp16" if source.flag("fp16") else "bf16"
        return "bf16" if source.flag("bf16") else "fp16" if source.flag("fp16") else None

    @property
    def weights(self) -> Dtype | None:
        if self.autocast == "bf16" or self.source.is_on("bfloat16"):
            return "bf16"
        return "fp16" if self.source.is_on("fp16", "float16", "load_in_8bit") else "fp32"

    @property
    def uses_adapters(self) -> bool:
        return self.source.is_on("adapter")

    @property
    def attention(self) -> str | None:
        flagged = (name for flag, name in _ATTENTION_FLAGS.items() if self.source.is_on(flag))
        return super().attention or next(flagged, None)

    @property
    def _method(self) -> str:
        return self.source.text("rl") or "sft"

    @property
    def _fuses_loss(self) -> bool:
        plugins = " ".join(self.source.names("plugins")).lower()
        return ("cut_cross_entropy" in plugins and self.source.flag("cut_cross_entropy", True)) or (
            "liger" in plugins and self.source.flag("liger_fused_linear_cross_entropy")
        )

    def describe(self, notes: Notes, capability: Capability) -> Run:
        source, method = self.source, self._method
        overrides = source.get("overrides_of_model_config")
        card = card_of(self).changed(**(overrides if isinstance(overrides, dict) else {}))
        run = self.trainer_run(notes, "causal-lm", card)
        if method not in ("sft", "dpo", "ipo", "kto", "orpo", "simpo"):
            notes.doubts.append(f"Generation (rl: {method}) is not modelled.")
        if "offload" in str(source.get("gradient_checkpointing")):
            notes.doubts.append("Offloading (gradient_checkpointing) is not modelled.")
        if source.get("adapter") not in (None, "", "lora", "qlora"):
            notes.doubts.append(f"The adapter {source.get('adapter')} is not modelled.")
        if method == "sft" and (self._fuses_loss or source.flag("chunked_cross_entropy")):
            run = replace(run, head="fused" if self._fuses_loss else "chunked")
        if source.is_on("sample_packing"):
            run = replace(run, packed=True, padded=False)
        # axolotl raises these to fp32, and lowers them again only in the other cases.
        wide = not (self.uses_adapters or self._fuses_loss) and run.attention != "flash"
        run = replace(run, fp32_embeddings=wide)
        run = replace(run, preference=preferences.of(method, self.uses_adapters))
        return self._with_adapters(run) if self.uses_adapters else run

    def _with_adapters(self, run: Run) -> Run:
        source = self.source
        named = source.get("lora_target_modules")
        targets = named if isinstance(named, str) else source.names("lora_target_modules") or None
        lora = Lora(
            source.count("lora_r") or 8,
            "all-linear" if source.is_on("lora_target_linear") else targets,
            source.number("lora_dropout"),
            also_trained=source.names("lora_modules_to_save"),
        )
        if not source.is_on("load_in_4bit", "load_in_8bit"):
            return replace(run, lora=lora)
        stored = Quantization(4 if source.flag("load_in_4bit") else 8, run.weights, double=True)
        return replace(run, lora=lora, quantization=stored)

    def quiet(self, output: Path) -> Changes:
        return {"output_dir": str(output)}  # it has its own keys for trackers

    @property
    def batch_matters(self) -> str | None:
        return preferences.KTO_REASON if self._method == "kto" else None

    def all_batch_sizes(self) -> Sequence[int]:
        generated = self.source.count("trl.generation_batch_size") or 0
        least = min(2 if self._method == "kto" else 1, self.micro_batch)
        sizes = super().all_batch_sizes()
        return [s for s in sizes if s == self.micro_batch or (s >= least and generated % s == 0)]

    def eval_batch_sizes(self) -> Sequence[int]:
        fixed = self._method not in ("sft", "dpo", "ipo", "orpo", "simpo")  # by their groups
        return [] if fixed else super().eval_batch_sizes()

    def with_precision(self, capability: Capability) -> Step | None:
        step = super().with_precision(capability)
        # Either flag makes the weights 16-bit, and fp16 weights cannot be trained.
        return None if step and ("fp16",) in step.edits and not self.uses_adapters else step

    def without_bf16(self) -> tuple[Changes, str]:
        changes, warning = super().without_bf16()
        if self.source.is_on("bfloat16"):
            changes["bfloat16"] = False
        if not self.uses_adapters:
            changes.pop("fp16", None)
            warning = "axolotl cannot train all weights in fp16, so they are now in fp32."
        return changes, warning

    def without_flash(self) -> Changes:
        if super().attention:
            return super().without_flash()
        return {"flash_attention": False, "sdp_attention": True}

    def with_chunked_loss(self) -> Step | None:
        taken = self.source.is_on(
            "chunked_cross_entropy", "cut_cross_entropy", "liger_cross_entropy"
        )
        if taken or self._fuses_loss or self._method != "sft":
            return None
        return self.step(
            "chunked-loss", {"chunked_cross_entropy": True}, "speed", "chunks the loss"
        )

    def with_lora(self) -> Step | None:
        if self.uses_adapters:
            return None
        usual = {"lora_r": 16, "lora_alpha": 32, "lora_dropout": 0.05, "lora_target_linear": True}
        changes = {"adapter": "lora", **{key: self.source.get(key, usual[key]) for key in usual}}
        return to_lora(self, changes)

    def with_quantize(self) -> Step | None:
        if self.source.get("adapter") != "lora" or self.source.flag("load_in_4bit"):
            return None
        changes: Changes = {"adapter": "qlora", "load_in_4bit": True}
        if self.source.flag("load_in_8bit"):
            changes["load_in_8bit"] = False
        return to_4bit_base(self, changes)

    def with_seq_len(self, length: int) -> Step | None:
        step = super().with_seq_len(length)
        if step and self.source.get("excess_length_strategy", "drop") == "drop":
            warning = f"axolotl drops samples over {length} tokens (see excess_length_strategy)."
            return replace(step, warnings=(warning,))
        return step

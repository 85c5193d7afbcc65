"""Hugging Face Transformers: a flat file of TrainingArguments and the script's own keys."""

from __future__ import annotations

from dataclasses import replace

from gpufit.config.dialect import Capability, Changes
from gpufit.config.source import Source
from gpufit.config.step import Notes, Step
from gpufit.core.run import DTYPE_NAMES, Dtype, Loop, Lora, Quantization, Run, Task
from gpufit.core.versions import older_than
from gpufit.dialects.common.pretrained import card_of
from gpufit.dialects.common.trainer import Trainer

_TASK_BY_KEY: dict[str, Task] = {
    "max_source_length": "seq2seq",
    "max_target_length": "seq2seq",
    "mlm_probability": "masked-lm",
    "task_name": "sequence-classification",
    "num_labels": "sequence-classification",
}
# Scripts with a loop of their own borrow the Trainer's names, but not its keys or defaults.
_NO_TRAINER_KEYS = ("with_tracking", "checkpointing_steps", "max_train_steps", "num_warmup_steps")
_LORA_SWITCHES = ("use_peft", "use_lora", "lora_enable", "lora")
_FLASH_SWITCHES = ("use_flash_attention_2", "use_flash_attn")
_CONTRASTIVE = ("simcse", "contrastive", "negatives", "infonce")


class Transformers(Trainer):
    name = "transformers"
    keys = {
        **Trainer.keys,
        "model": "model_name_or_path model_name model_id pretrained_model model_path".split(),
        "seq_len": """block_size max_seq_length max_source_length model_max_length max_length
            max_seq_len seq_length""".split(),
        "target_len": ["max_target_length"],
        "image_size": ["image_size"],
        "dtype": ["dtype", "torch_dtype"],
        "lora_rank": ["lora_r", "lora_rank"],
    }

    @classmethod
    def recognises(cls, source: Source) -> bool:
        if source.has(*_NO_TRAINER_KEYS):
            return False
        if source.has("per_device_train_batch_size"):
            return True
        # A file that leaves the batch at its default, and has no batch key of another kind.
        batches = [
            key for key in source.data if "batch" in key and not key.startswith("per_device")
        ]
        return not batches and source.has("output_dir") and source.has("model_name_or_path")

    @property
    def default_dtype(self) -> str:
        return "fp32" if older_than("transformers", 5) else "auto"

    @property
    def weights(self) -> Dtype | None:
        stated = self.source.text(self.key("dtype")) or self.source.hints.facts.get("dtype")
        name = (stated or self.default_dtype).removeprefix("torch.")
        if name == "auto" or self.source.is_deferred(self.key("dtype")):
            return super().weights
        if name not in DTYPE_NAMES:
            raise self.source.wrong(self.key("dtype") or "dtype", "a dtype such as bfloat16")
        return DTYPE_NAMES[name]

    @property
    def attention(self) -> str | None:
        return super().attention or ("flash" if self.source.is_on(*_FLASH_SWITCHES) else None)

    def without_flash(self) -> Changes:
        switches: Changes = {key: False for key in _FLASH_SWITCHES if self.source.is_on(key)}
        return switches | (super().without_flash() if super().attention else {})

    @property
    def uses_adapters(self) -> bool:
        switch = self.source.first(*_LORA_SWITCHES)
        return self.source.is_on(switch or self.key("lora_rank") or _LORA_SWITCHES[0])

    @property
    def batch_matters(self) -> str | None:
        key = next((key for key in self.source.data if any(w in key for w in _CONTRASTIVE)), None)
        return key and f"{key} suggests a loss that compares the samples of a batch"

    @property
    def loop(self) -> Loop:
        use_cache = self.source.flag("use_cache", older_than("transformers", 5))
        return replace(super().loop, use_cache=use_cache)

    def describe(self, notes: Notes, capability: Capability) -> Run:
        run = self.trainer_run(notes, self._task())
        if not self.key("dtype") and "dtype" not in self.source.hints.facts:
            notes.assumptions.append(
                f"The script loads the weights in {self.weights}, as the installed Transformers "
                "does by default (--set dtype=DTYPE)."
            )
        if self.uses_adapters and not self.source.has("lora_target_modules"):
            notes.assumptions.append("The script puts LoRA on every linear layer.")
        fused = self.source.flag("use_liger_kernel") and self.liger_applies
        return replace(
            run,
            lora=self.lora("all-linear"),
            quantization=self.quantization(upcasts=True),
            head="fused" if fused and run.task == "causal-lm" else "model",
        )

    def _task(self) -> Task | None:
        """A key such as mlm_probability may also come with a model of another kind."""
        published = card_of(self).task
        for key, task in _TASK_BY_KEY.items():
            if self.source.is_on(key) and task in (published, "sequence-classification"):
                return task
        return None

    def lora(self, default_targets: str | None) -> Lora | None:
        if not self.uses_adapters:
            return None
        targets = self.source.names("lora_target_modules")
        return Lora(
            self.count("lora_rank") or 16,
            "all-linear" if targets == ("all-linear",) else targets or default_targets,
            self.source.number("lora_dropout", 0.05),
            also_trained=self.source.names("lora_modules_to_save"),
        )

    def quantization(self, upcasts: bool) -> Quantization | None:
        if not self.uses_adapters or not self.source.is_on("load_in_4bit", "load_in_8bit"):
            return None
        return Quantization(
            4 if self.source.flag("load_in_4bit") else 8,
            self.weights or "fp32",
            double=self.source.is_on("use_bnb_nested_quant", "bnb_4bit_use_double_quant"),
            upcasts=upcasts,
        )

    def with_chunked_loss(self) -> Step | None:
        return self.with_liger("use_liger_kernel")

    def without_bf16(self) -> tuple[Changes, str]:
        """The gradient scaler needs the trained weights in fp32."""
        changes, warning = super().without_bf16()
        if self.weights == "fp32":
            return changes, warning
        if slot := self.slot("dtype"):
            half = self.uses_adapters and "fp16" in changes
            return {**changes, slot: "float16" if half else "float32"}, warning
        if self.weights is None:
            return changes, f"{warning} The script must load the weights in float32."
        changes.pop("fp16", None)
        return changes, (
            f"The file cannot stop the weights loading in {self.weights}. Load them in float32 in "
            "your script, and pass --set dtype=fp32."
        )

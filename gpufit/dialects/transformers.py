"""Hugging Face Transformers: a flat file of TrainingArguments and the script's own keys."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

from gpufit.dialects.base import AMPERE, Capability, Dialect, half_dtype
from gpufit.dialects.optimizers import traced_optimizer
from gpufit.dialects.pretrained import card_of, pretrained_run, traced_attention
from gpufit.dialects.reading import Notes, Step
from gpufit.dialects.source import Source
from gpufit.documents import KeyPath
from gpufit.run import DTYPE_NAMES, Dtype, Loop, Run, Task
from gpufit.versions import older_than

_TASK_BY_KEY: dict[str, Task] = {
    "mlm_probability": "masked-lm",
    "max_source_length": "seq2seq",
    "max_target_length": "seq2seq",
    "task_name": "sequence-classification",
    "num_labels": "sequence-classification",
}
FP16_WARNING = (
    "This GPU has no bf16, so fp16 is used. Models trained in bf16 can overflow it: "
    "watch for a loss of NaN."
)


class Transformers(Dialect):
    name = "transformers"
    keys = {
        "model": ["model_name_or_path", "model_name", "model_id", "pretrained_model", "model_path"],
        "micro_batch": ["per_device_train_batch_size"],
        "accumulation": [
            "accelerator_config.gradient_accumulation_kwargs.num_steps",
            "gradient_accumulation_steps",
        ],
        "eval_batch": ["per_device_eval_batch_size"],
        "seq_len": [
            "block_size",
            "max_seq_length",
            "max_source_length",
            "model_max_length",
            "max_length",
            "max_seq_len",
            "seq_length",
        ],
        "target_len": ["max_target_length"],
        "image_size": ["image_size"],
        "checkpointing": ["activation_checkpointing", "gradient_checkpointing"],
        "optimizer": ["optim"],
        "dtype": ["dtype", "torch_dtype"],
        "attention": ["attn_implementation"],
    }
    addable = {
        "micro_batch": "per_device_train_batch_size",
        "accumulation": "gradient_accumulation_steps",
        "eval_batch": "per_device_eval_batch_size",
        "checkpointing": "gradient_checkpointing",  # the one name that 4.x and 5.x both take
    }
    defaults = {"micro_batch": 8, "eval_batch": 8, "optimizer": "adamw_torch_fused"}
    # Keys that switch on something which the trace leaves out.
    unmodelled: ClassVar[dict[str, str]] = {
        "deepspeed": "DeepSpeed",
        "fsdp": "FSDP",
        "torch_compile": "torch.compile",
        "predict_with_generate": "Generation during evaluation",
        "use_liger_kernel": "The Liger kernel",
        "label_smoothing_factor": "Label smoothing",
        "lora_r": "LoRA",
        "use_peft": "LoRA",
        "load_in_4bit": "Quantization",
        "load_in_8bit": "Quantization",
    }

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.has("per_device_train_batch_size") or (
            source.has("output_dir") and source.has("model_name_or_path", "num_train_epochs")
        )

    def key(self, setting: str) -> KeyPath | None:
        if setting == "precision" and setting not in self.source.hints.keys:
            flags = sorted(("bf16", "fp16"), key=lambda flag: not self.source.flag(flag))
            return self.source.first(*flags)
        return super().key(setting)

    @property
    def autocast(self) -> Dtype | None:
        bf16, fp16 = self.source.flag("bf16"), self.source.flag("fp16")
        if bf16 and fp16:
            raise self.source.error("fp16", "bf16 and fp16 are both on", "Switch one of them off.")
        return "bf16" if bf16 else "fp16" if fp16 else None

    @property
    def load_dtype(self) -> str:
        """As the file or the library's default has it. "auto" is the checkpoint's own."""
        stated = self.source.text(self.key("dtype")) or self.source.hints.facts.get("dtype")
        default = "fp32" if older_than("transformers", 5) else "auto"
        name: str = (stated or default).removeprefix("torch.")
        if name != "auto" and name not in DTYPE_NAMES:
            raise self.source.wrong(self.key("dtype") or "dtype", "a dtype such as bfloat16")
        return name

    @property
    def weights(self) -> Dtype | None:
        """None while it rests on a checkpoint that has not been found."""
        if self.load_dtype == "auto":
            return self.source.card.dtype if self.source.card else None
        return DTYPE_NAMES[self.load_dtype]

    @property
    def precision(self) -> str | None:
        if self.weights in ("bf16", "fp16"):
            return f"pure-{self.weights}"
        return f"amp-{self.autocast}" if self.autocast else "fp32"

    @property
    def evaluates(self) -> bool:
        return self.source.is_on("eval_strategy", "evaluation_strategy", "do_eval", "eval_on_start")

    @property
    def batch_matters(self) -> str | None:
        words = ("simcse", "contrastive", "negatives", "infonce")
        key = next((key for key in self.source.data if any(w in key for w in words)), None)
        return key and f"{key} suggests a loss that compares the samples of a batch"

    def describe(self, notes: Notes, capability: Capability) -> Run:
        source = self.source
        task = next((task for key, task in _TASK_BY_KEY.items() if source.is_on(key)), None)
        if task == "seq2seq" and card_of(self).task != "seq2seq":
            task = None
        run = pretrained_run(self, notes, task)
        if not self.key("dtype") and "dtype" not in source.hints.facts:
            notes.assumptions.append(
                f"The script loads the weights in {self.weights}, as the installed Transformers "
                "does by default (--set dtype=)."
            )
        if self.weights == self.autocast == "fp16":
            notes.warnings.append("fp16 weights with `fp16: true` fail in the gradient scaler.")
        if self.evaluates and not source.is_on("eval_accumulation_steps", "prediction_loss_only"):
            notes.assumptions.append(
                "Evaluation keeps only the loss. With compute_metrics, predictions pile up on the "
                "GPU unless eval_accumulation_steps is set."
            )
        for key, feature in self.unmodelled.items():
            if source.is_on(key):
                notes.doubts.append(f"{feature} ({key}) is not modelled.")
        optimizer = traced_optimizer(self.optimizer, notes)
        return replace(
            run,
            weights=self.weights or "fp32",
            autocast=self.autocast,
            optimizer="sgd" if optimizer == "sgd-momentum" else optimizer,
            attention=traced_attention(self, source.text(self.key("attention")), notes),
            loop=Loop(
                zero_grad="after-step",
                outputs_until="backward",
                prefetches=True,
                upcasts_outputs=True,
                use_cache=source.flag("use_cache", older_than("transformers", 5)),
            ),
        )

    def with_batch(self, size: int, matters: str | None = None) -> Step | None:
        step = super().with_batch(size, matters)
        if step and self.source.is_on("resume_from_checkpoint"):
            warning = "A resumed run may count its steps by the batch size saved in the checkpoint."
            return replace(step, warnings=(*step.warnings, warning))
        return step

    def with_precision(self, capability: Capability) -> Step | None:
        dtype, card = half_dtype(capability), self.source.card
        if self.precision != "fp32" or (dtype == "fp16" and card and card.overflows_fp16):
            return None
        warnings = [FP16_WARNING] if dtype == "fp16" else []
        return self.step("precision", {dtype: True}, "numerics", "mixed precision", warnings)

    def repairs(self, capability: Capability) -> list[Step]:
        if capability >= AMPERE:
            return []
        steps = []
        if self.autocast == "bf16" or self.precision == "pure-bf16":
            steps.append(self.without_bf16())
        if self.source.flag("tf32"):
            steps.append(
                self.step("precision", {"tf32": False}, "numerics", "this GPU has no tf32")
            )
        if "flash" in str(self.source.get(self.key("attention"))):
            edits = {self.key("attention"): "sdpa"}
            steps.append(self.step("attention", edits, "speed", "this GPU has no FlashAttention 2"))
        return steps

    def without_bf16(self) -> Step:
        """fp16 needs fp32 weights for its gradient scaler, and a model that does not overflow."""
        card, dtype_key = self.source.card, self.key("dtype")
        edits: dict[str | KeyPath | None, object] = {}
        if self.autocast == "bf16":
            edits["bf16"] = False
        if self.weights != "fp32":
            edits[dtype_key] = "float32"
        if self.weights in ("bf16", "fp16") and not dtype_key:
            warning = (
                f"This GPU has no bf16, and the file cannot stop the weights loading in "
                f"{self.weights}. Load them in float32 in your script and pass --set dtype=fp32."
            )
        elif card and card.overflows_fp16:
            warning = f"{card.name} overflows fp16 and this GPU has no bf16, so it runs in fp32."
        else:
            edits["fp16"], warning = True, FP16_WARNING
        return self.step("precision", edits, "numerics", "this GPU has no bf16", [warning])

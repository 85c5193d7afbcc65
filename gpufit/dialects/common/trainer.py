"""The rules of the Transformers Trainer, on which TRL, axolotl and LLaMA-Factory are built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from gpufit.config.dialect import AMPERE, Capability, Changes, Dialect, half_dtype
from gpufit.config.step import Notes, Step
from gpufit.core.run import Dtype, Loop, Run, Task
from gpufit.dialects.common.optimizers import is_32bit_adam, traced_optimizer
from gpufit.dialects.common.pretrained import (
    card_of,
    note_unmodelled,
    pretrained_run,
    traced_attention,
)
from gpufit.dialects.common.steps import FP16_WARNING, off_bf16, to_8bit_optimizer
from gpufit.documents import KeyPath
from gpufit.models.card import ModelCard

# The model types that Liger patches (its transformers/monkey_patch.py). It skips any other.
_LIGER_PATCHES = """llama mistral ministral mixtral gemma gemma2 gemma3_text glm4 granite olmo2
olmo3 phi3 qwen2 qwen3 qwen3_moe smollm3 gpt_oss exaone4""".split()


class Trainer(Dialect):
    keys = {
        "model": ["model_name_or_path"],
        "micro_batch": ["per_device_train_batch_size"],
        "accumulation": [
            "accelerator_config.gradient_accumulation_kwargs.num_steps",
            "gradient_accumulation_steps",
        ],
        "eval_batch": ["per_device_eval_batch_size"],
        "checkpointing": ["activation_checkpointing", "gradient_checkpointing"],
        "optimizer": ["optim"],
        "attention": ["attn_implementation"],
    }
    addable = {
        "micro_batch": "per_device_train_batch_size",
        "accumulation": "gradient_accumulation_steps",
        "eval_batch": "per_device_eval_batch_size",
        "checkpointing": "gradient_checkpointing",  # the one name that 4.x and 5.x both take
        "optimizer": "optim",
    }
    defaults: ClassVar[Mapping[str, Any]] = {
        "micro_batch": 8,
        "eval_batch": 8,
        "optimizer": "adamw_torch_fused",
    }
    unmodelled: ClassVar[Mapping[str, str]] = {
        "deepspeed": "DeepSpeed",
        "fsdp": "FSDP",
        "torch_compile": "torch.compile",
        "predict_with_generate": "Generation during evaluation",
        "label_smoothing_factor": "Label smoothing",
        "activation_offloading": "Activation offloading",
        "use_dora": "DoRA",
    }

    def link_key(self) -> KeyPath | None:
        return ("deepspeed",)

    def find(self, setting: str) -> KeyPath | None:
        if setting == "precision":
            flags = sorted(("bf16", "fp16"), key=lambda flag: not self.source.is_on(flag))
            return self.source.first(*flags)
        return super().find(setting)

    def cautions(self) -> list[str]:
        cautions = super().cautions()
        if not self.key("micro_batch"):
            cautions.append(
                f"The file has no {self.shown('micro_batch')}, so the default of "
                f"{self.micro_batch} applies. If it has another name there, pass "
                "--key micro_batch=NAME."
            )
        return cautions

    @property
    def autocast(self) -> Dtype | None:
        bf16, fp16 = self.source.flag("bf16"), self.source.flag("fp16")
        if bf16 and fp16:
            raise self.source.error("fp16", "bf16 and fp16 are both on", "Switch one of them off.")
        return "bf16" if bf16 else "fp16" if fp16 else None

    @property
    def weights(self) -> Dtype | None:
        """None while it rests on a checkpoint that has not been found."""
        return self.source.card.dtype if self.source.card else None

    @property
    def precision(self) -> str | None:
        autocast = self.autocast
        if self.weights in ("bf16", "fp16"):
            return f"pure-{self.weights}"
        return f"amp-{autocast}" if autocast else "fp32"

    @property
    def evaluates(self) -> bool:
        return self.source.is_on("eval_strategy", "evaluation_strategy", "do_eval", "eval_on_start")

    @property
    def uses_adapters(self) -> bool:
        return False

    @property
    def attention(self) -> str | None:
        return self.source.text(self.key("attention"))

    @property
    def liger_applies(self) -> bool:
        return bool(self.source.card and self.source.card.architecture in _LIGER_PATCHES)

    @property
    def loop(self) -> Loop:
        return Loop(
            zero_grad="after-step",
            outputs_until="backward",
            prefetches=True,
            upcasts_outputs=True,
            spares_embeddings=True,
        )

    def trainer_run(self, notes: Notes, task: Task | None, card: ModelCard | None = None) -> Run:
        run = pretrained_run(self, notes, task, card or card_of(self))
        if self.weights == self.autocast == "fp16" and not self.uses_adapters:
            notes.doubts.append("Training fp16 weights under fp16 fails in the gradient scaler.")
        if self.evaluates and not self.source.is_on(
            "eval_accumulation_steps", "prediction_loss_only"
        ):
            notes.assumptions.append(
                "Evaluation keeps only the loss. With compute_metrics, predictions pile up on the "
                "GPU unless eval_accumulation_steps is set."
            )
        note_unmodelled(self, self.unmodelled, notes)
        optimizer = traced_optimizer(self.optimizer, notes)
        return replace(
            run,
            weights=self.weights or "fp32",
            autocast=self.autocast,
            optimizer="sgd" if optimizer == "sgd-momentum" else optimizer,
            attention=traced_attention(self, self.attention, notes),
        )

    def quiet(self, output: Path) -> Changes:
        return {"output_dir": str(output), "save_strategy": "no", "report_to": "none"}

    def batch_warnings(self) -> list[str]:
        warnings = []
        if self.source.is_on("resume_from_checkpoint"):
            warnings.append("A resumed run may count steps by the batch size in its checkpoint.")
        if isinstance(unread := self.source.get("deepspeed"), str):
            warnings.append(f'{unread} was not found. Its batch settings must be "auto", or match.')
        return warnings

    def precision_changes(self, dtype: Dtype) -> Changes:
        return {dtype: True}

    def with_precision(self, capability: Capability) -> Step | None:
        dtype, card = half_dtype(capability), self.source.card
        if self.precision != "fp32" or (dtype == "fp16" and card and card.overflows_fp16):
            return None
        changes, warnings = self.precision_changes(dtype), [FP16_WARNING] * (dtype == "fp16")
        return self.to_mixed_precision(changes, *warnings)

    def with_checkpointing(self) -> Step | None:
        step = super().with_checkpointing()
        options = "gradient_checkpointing_kwargs.use_reentrant"
        if step and self.uses_adapters and self.source.get(options) is not False:
            # The reentrant kind can leave adapters over a frozen base silently untrained.
            return replace(step, edits={**step.edits, self.source.origin(options): False})
        return step

    def with_optimizer(self) -> Step | None:
        if not is_32bit_adam(self.optimizer) or self.source.has("deepspeed.optimizer"):
            return None
        changes = {self.slot("optimizer"): "adamw_bnb_8bit"}
        return to_8bit_optimizer(self, changes)

    def with_liger(self, key: str) -> Step | None:
        if self.source.flag(key) or not self.liger_applies:
            return None
        warning = "The fused loss needs the package liger-kernel."
        step = self.step("chunked-loss", {key: True}, "numerics", "keeps no logits", [warning])
        return replace(step, opt_in=True)

    @property
    def chunked_loss_can_cost(self) -> bool:
        """A fused loss sums a trained head's gradient in fp32, which few logits do not outweigh."""
        return not self.uses_adapters

    def repairs(self, capability: Capability) -> list[Step]:
        if capability >= AMPERE:
            return []
        steps = []
        if "bf16" in (self.autocast, self.weights):
            steps.append(off_bf16(self, *self.without_bf16()))
        if self.source.flag("tf32"):
            steps.append(
                self.step("precision", {"tf32": False}, "numerics", "this GPU has no tf32")
            )
        if "flash" in (self.attention or ""):
            reason = "this GPU has no FlashAttention 2"
            steps.append(self.step("attention", self.without_flash(), "speed", reason))
        return steps

    def without_flash(self) -> Changes:
        return {self.key("attention"): "sdpa"}

    def without_bf16(self) -> tuple[Changes, str]:
        """The changes, and a warning."""
        off: Changes = {"bf16": False} if self.autocast == "bf16" else {}
        if self.source.card and self.source.card.overflows_fp16:
            return off, f"{self.source.card.name} overflows fp16, so it now runs in fp32."
        return {**off, "fp16": True}, FP16_WARNING

    def completed(self, step: Step) -> Step:
        """A value in the DeepSpeed config that is not "auto" must agree with the Trainer's."""
        twins = {
            self.slot("micro_batch"): "deepspeed.train_micro_batch_size_per_gpu",
            self.slot("accumulation"): "deepspeed.gradient_accumulation_steps",
            ("bf16",): "deepspeed.bf16.enabled",
            ("fp16",): "deepspeed.fp16.enabled",
        }
        mirrored = {
            twin: value
            for key, value in step.edits.items()
            if (twin := twins.get(key))
            and self.source.has(twin)
            and not self.source.is_deferred(twin)
        }
        return replace(step, edits={**step.edits, **self.edits_for(mirrored)})

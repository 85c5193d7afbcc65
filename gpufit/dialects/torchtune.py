"""torchtune. Its bf16 is pure, it has no mixed precision, and its model is a builder's name."""

from __future__ import annotations

import re
from dataclasses import replace

from gpufit.config.dialect import AMPERE, Capability, Changes, Dialect
from gpufit.config.source import Source
from gpufit.config.step import Notes, Step
from gpufit.core.run import Loop, Lora, Quantization, Run
from gpufit.dialects.common import preferences
from gpufit.dialects.common.native import hub_id, lora_targets, native_run
from gpufit.dialects.common.optimizers import is_32bit_adam, traced_optimizer
from gpufit.dialects.common.pretrained import card_of, note_unmodelled
from gpufit.dialects.common.steps import off_bf16, to_8bit_optimizer
from gpufit.documents import REMOVE

_ATTENTION_LAYERS = {"q_proj": "query", "k_proj": "key", "v_proj": "value"}
_UNMODELLED = {
    "teacher_model": "The teacher model",
    "enable_activation_offloading": "Activation offloading",
    "fsdp_cpu_offload": "FSDP's offloading",
    "optimizer.offload_gradients": "Offloading",
    "compile": "torch.compile",
    "quantizer": "Quantization-aware training",
    "model.use_dora": "DoRA",
}


class Torchtune(Dialect):
    name = "torchtune"
    keys = {
        "model": ["checkpointer.checkpoint_dir"],
        "micro_batch": ["batch_size"],
        "accumulation": ["gradient_accumulation_steps"],
        "eval_batch": ["batch_size_val"],
        "seq_len": ["tokenizer.max_seq_len", "dataset.max_seq_len"],
        "checkpointing": ["enable_activation_checkpointing"],
        "precision": ["dtype"],
        "optimizer": ["optimizer._component_"],
    }
    addable = {"checkpointing": "enable_activation_checkpointing"}

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.has("model._component_", "checkpointer._component_", "tokenizer._component_")

    @property
    def stated_model(self) -> str | None:
        """The hub id is only in the header's download command, and in the folder's name."""
        folder = re.split(r"[/\\]", (super().stated_model or "").rstrip("/\\"))[-1]
        downloads: list[str] = re.findall(
            r"tune download ([\w.-]+/[\w.-]+)", self.source.document.text
        )
        matching = [name for name in downloads if name.lower().endswith(f"/{folder.lower()}")]
        only = downloads if len(set(downloads)) == 1 else []
        return next(iter(matching + only), hub_id(folder) or None)

    def model_names(self) -> list[str]:
        folder = None if "model" in self.source.hints.facts else super().stated_model
        return [name for name in (folder, self.model) if name]

    @property
    def precision(self) -> str | None:
        return {"bf16": "pure-bf16", "fp32": "fp32"}.get(self.source.text("dtype") or "fp32")

    @property
    def evaluates(self) -> bool:
        return self.source.is_on("run_val_every_n_steps")

    @property
    def eval_batch(self) -> int | None:
        return super().eval_batch or self.micro_batch

    @property
    def _builder(self) -> str:
        return (self.source.text("model._component_") or "").rpartition(".")[2]

    @property
    def _is_quantized(self) -> bool:
        return self._builder.startswith("qlora") or self.source.is_on("model.quantize_base")

    @property
    def _loss(self) -> str:
        return self.source.text("loss._component_") or ""

    def cautions(self) -> list[str]:
        launch = re.search(r"tune run .*", self.source.document.text)
        many = re.search(r"--nproc[_-]per[_-]node[ =](\d{1,6})", launch[0] if launch else "")
        if not many or int(many[1]) < 2 or "world_size" in self.source.hints.facts:
            return []
        return [
            f"The header launches {many[1]} GPUs, but this is planned for one. "
            f"To keep the effective batch there, pass --set world_size={many[1]} once."
        ]

    @property
    def loop(self) -> Loop:
        return Loop(
            zero_grad="after-step",
            outputs_until="backward",
            clips=self.source.is_on("clip_grad_norm"),
            steps_in_backward=self.source.flag("optimizer_in_bwd"),
        )

    def describe(self, notes: Notes, capability: Capability) -> Run:
        source = self.source
        run = native_run(self, "torchtune", card_of(self), notes)
        note_unmodelled(self, _UNMODELLED, notes)
        optimizer = traced_optimizer(self.optimizer, notes)
        is_lora = "lora" in self._builder
        run = replace(
            run,
            weights="fp32" if self.precision == "fp32" else "bf16",
            optimizer="adamw-fused"
            if optimizer == "adamw" and source.is_on("optimizer.fused")
            else optimizer,
            head="chunked" if re.search("Chunked|LinearCrossEntropy", self._loss) else "model",
            preference=preferences.of(
                "dpo" if re.search("DPO|RSO", self._loss) else "sft", is_lora
            ),
        )
        if not is_lora:
            return run
        kinds = [
            _ATTENTION_LAYERS.get(n, "projection") for n in source.names("model.lora_attn_modules")
        ]
        kinds += ["mlp"] * source.is_on("model.apply_lora_to_mlp")
        kinds += ["head"] * source.is_on("model.apply_lora_to_output")
        rank, dropout = source.count("model.lora_rank") or 8, source.number("model.lora_dropout")
        return replace(
            run,
            lora=Lora(rank, lora_targets(kinds), dropout, run.weights),
            quantization=Quantization(4, run.weights, double=True) if self._is_quantized else None,
        )

    @property
    def accumulates(self) -> bool:
        return super().accumulates and not self.source.flag("optimizer_in_bwd")

    def batch_warnings(self) -> list[str]:
        return ["optimizer_in_bwd forbids accumulation."] * self.source.flag("optimizer_in_bwd")

    def with_precision(self, capability: Capability) -> Step | None:
        if self.precision != "fp32" or capability < AMPERE:
            return None
        return self.step("precision", {"dtype": "bf16"}, "numerics", "bf16 weights")

    def with_chunked_loss(self) -> Step | None:
        if not self._loss.endswith("nn.CrossEntropyLoss") or len(self.source.get("loss")) > 1:
            return None
        changes = {"loss._component_": "torchtune.modules.loss.CEWithChunkedOutputLoss"}
        return self.step("chunked-loss", changes, "speed", "chunks the loss")

    def with_optimizer(self) -> Step | None:
        if not self.optimizer or not is_32bit_adam(self.optimizer):
            return None
        changes: Changes = {
            self.slot("optimizer"): "bitsandbytes.optim.AdamW8bit",
            "optimizer.fused": REMOVE,  # the sibling keys are the constructor's arguments
            "optimizer.foreach": REMOVE,
        }
        return to_8bit_optimizer(self, changes)

    def with_quantize(self) -> Step | None:
        if "lora" not in self._builder or self._is_quantized:
            return None
        warning = "A 4-bit base needs the package torchao."
        changes = {"model.quantize_base": True}
        return self.step("quantize", changes, "experiment", "4-bit base", [warning])

    def repairs(self, capability: Capability) -> list[Step]:
        if capability >= AMPERE or self.precision != "pure-bf16":
            return []
        return [off_bf16(self, {"dtype": "fp32"}, None)]

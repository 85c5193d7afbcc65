"""Ultralytics YOLO. It accumulates by itself, up to the nominal batch `nbs`."""

from __future__ import annotations

from pathlib import Path

from gpufit.config.dialect import AMPERE, Capability, Changes, Dialect
from gpufit.config.source import DeferredError, Source
from gpufit.config.step import BATCH_NORM_REASON, Step
from gpufit.dialects.common.steps import off_bf16
from gpufit.documents import KeyPath

# From its cfg/default.yaml.
NOMINAL_BATCH = 64
WEIGHT_DECAY = 0.0005


class Ultralytics(Dialect):
    name = "ultralytics"
    keys = {
        "model": ["model"],
        "micro_batch": ["batch"],
        "precision": ["amp"],
        "optimizer": ["optimizer"],
    }
    addable = {"micro_batch": "batch"}
    defaults = {"micro_batch": 16}

    @classmethod
    def recognises(cls, source: Source) -> bool:
        other_batch = source.has("batch_size", "batch-size")
        is_yolo = str(source.get("model")).lower().endswith((".pt", ".yaml"))
        own = source.has("imgsz") + source.has("batch") + is_yolo + source.has("lr0", "nbs")
        return own > 1 and not other_batch

    def model_names(self) -> list[str]:
        return []

    @property
    def micro_batch(self) -> int:
        key = self.key("micro_batch")
        if self.source.number(key) == -1 or 0 < self.source.number(key) < 1:
            message = "Ultralytics sizes this batch to the GPU by itself"
            hint = "Leave it so, or write a number in its place."
            raise self.source.error(key, message, hint, DeferredError)
        return super().micro_batch

    @property
    def _nominal(self) -> int:
        return self.source.count("nbs") or NOMINAL_BATCH

    @property
    def accumulation(self) -> int:
        return max(round(self._nominal / self.micro_batch), 1)

    @property
    def global_batch(self) -> int:
        """`batch` is already the total over all devices."""
        return self.micro_batch * self.accumulation

    @property
    def precision(self) -> str | None:
        value = self.source.get("amp", True)
        if value in ("bf16", "fp16"):
            return f"amp-{value}"
        return "amp-fp16" if value != "fp32" and self.source.flag("amp", True) else "fp32"

    @property
    def accumulates(self) -> bool:
        return True

    @property
    def batch_matters(self) -> str | None:
        return BATCH_NORM_REASON

    def batch_changes(self, size: int) -> Changes:
        changes: Changes = {self.slot("micro_batch"): size}
        total = self.global_batch
        if size * max(round(self._nominal / size), 1) != total:
            # The weight decay that it applies is scaled by the effective batch over `nbs`.
            decay = self.source.number("weight_decay", WEIGHT_DECAY) * total / self._nominal
            changes |= {"nbs": total, "weight_decay": float(f"{decay:.6g}")}
        return changes

    def quiet(self, output: Path) -> Changes:
        return {"project": str(output), "save": False}

    def one_gpu_changes(self, world_size: int) -> Changes:
        devices: KeyPath = ("device",)
        return {devices: 0} if len(self.source.names(devices)) > 1 else {}

    def cautions(self) -> list[str]:
        count = len(self.source.names("device"))
        shared = f"The file shares its batch among {count} GPUs, but this is planned for one."
        return [shared] if count > 1 else []

    def repairs(self, capability: Capability) -> list[Step]:
        if capability >= AMPERE or self.precision != "amp-bf16":
            return []
        return [off_bf16(self, {"amp": "fp16"})]

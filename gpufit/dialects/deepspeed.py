"""DeepSpeed: total batch = micro-batch x accumulation x GPUs, of which any two may be given."""

from __future__ import annotations

from collections.abc import Sequence

from gpufit.config.dialect import AMPERE, Capability, Changes, Dialect, divisors
from gpufit.config.source import DeferredError, Source
from gpufit.config.step import Step
from gpufit.dialects.common.steps import off_bf16
from gpufit.documents import KeyPath

_OWN_KEYS = """train_micro_batch_size_per_gpu zero_optimization steps_per_print
wall_clock_breakdown prescale_gradients fp16.enabled bf16.enabled bfloat16.enabled""".split()


class DeepSpeed(Dialect):
    name = "deepspeed"
    keys = {
        "micro_batch": ["train_micro_batch_size_per_gpu"],
        "global_batch": ["train_batch_size"],
        "accumulation": ["gradient_accumulation_steps"],
        "optimizer": ["optimizer.type"],
        # GPT-NeoX keeps its model's settings in the same file.
        "seq_len": ["seq_length", "seq-length"],
        "layers": ["num_layers", "num-layers"],
        "checkpointing": ["checkpoint_activations", "checkpoint-activations"],
    }

    @classmethod
    def recognises(cls, source: Source) -> bool:
        triad = source.has("train_batch_size", "train_micro_batch_size_per_gpu")
        return source.has("zero_optimization") or (
            triad and source.has(*_OWN_KEYS, "optimizer.params")
        )

    def check(self) -> None:
        keys = [self.key(setting) for setting in ("micro_batch", "global_batch", "accumulation")]
        if any(map(self.source.is_deferred, keys)) or not any(keys[:2]):
            raise self.source.error(
                next(filter(self.source.is_deferred, keys), None),
                "this DeepSpeed file leaves the batch to the trainer that names it",
                "Pass the trainer's config instead. gpufit keeps this file in step with it.",
                DeferredError,
            )
        total, share = (
            self.count("global_batch"),
            self.micro_batch * (self.count("accumulation") or 1),
        )
        if total and total % share:
            raise self.source.error(
                keys[1],
                f"train_batch_size is {total}, no multiple of the micro-batch times accumulation",
                "DeepSpeed refuses that too. Correct one of the three.",
            )

    def find(self, setting: str) -> KeyPath | None:
        if setting != "precision":
            return super().find(setting)
        flags = ["bf16.enabled", "bfloat16.enabled", "fp16.enabled"]
        return self.source.first(*sorted(flags, key=lambda flag: not self.source.flag(flag)))

    def new_key(self, setting: str) -> KeyPath | None:
        """With a total and a micro-batch, accumulation is derived."""
        derived = self.key("micro_batch") and self.key("global_batch")
        return (
            ("gradient_accumulation_steps",) if setting == "accumulation" and not derived else None
        )

    @property
    def stated_world_size(self) -> int:
        total, micro = self.count("global_batch"), self.count("micro_batch")
        steps = self.count("accumulation")
        return max(total // (micro * steps), 1) if total and micro and steps else 1

    @property
    def precision(self) -> str | None:
        """Its 16-bit modes also keep fp32 weights, so they weigh most like autocast."""
        key = self.key("precision")
        if self.source.is_deferred(key):
            return None
        if not key or not self.source.flag(key):
            return "fp32"
        return "amp-fp16" if key[0] == "fp16" else "amp-bf16"

    @property
    def from_scratch(self) -> bool:
        return not self.source.is_on("finetune")

    def all_batch_sizes(self) -> Sequence[int]:
        # A divisor of the present size keeps the equation whole on any number of GPUs.
        own = self.micro_batch
        return [*divisors(own), *(size for size in super().all_batch_sizes() if size > own)]

    def one_gpu_changes(self, world_size: int) -> Changes:
        if self.key("global_batch") and self.key("accumulation"):
            steps = self.stated_world_size if self.key("micro_batch") else world_size
            return {self.slot("accumulation"): self.accumulation * steps}
        return super().one_gpu_changes(world_size)

    def with_precision(self, capability: Capability) -> Step | None:
        return None  # a 16-bit model needs 16-bit inputs, which is up to the script

    def repairs(self, capability: Capability) -> list[Step]:
        if capability >= AMPERE or self.precision != "amp-bf16":
            return []
        changes = {self.key("precision"): False, "fp16.enabled": True}
        return [off_bf16(self, changes)]

"""The base of all dialects: how a config becomes a run, and the usual levers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from math import isqrt
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from gpufit.config.hints import key_path
from gpufit.config.settings import Settings
from gpufit.config.source import Edits, Key, Source
from gpufit.config.step import Affects, Notes, Step
from gpufit.core.errors import EstimateError
from gpufit.core.run import Dtype, Loop, Run
from gpufit.documents import REMOVE, KeyPath

Capability = tuple[int, int]
Changes = dict[Key | None, object]  # a key of None stands for one that the file cannot have
Self = TypeVar("Self", bound="Dialect")

# bf16, tf32 and FlashAttention 2 all arrived with this generation.
AMPERE: Capability = (8, 0)


class Dialect(Settings, ABC):
    """One config, read by one framework's rules. It never changes: `edited` makes another."""

    name: ClassVar[str]
    # Whether the rules may shorten and thin the model without being asked to.
    cuts_by_rule: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def recognises(cls, source: Source) -> bool: ...

    def edited(self: Self, edits: Edits) -> Self:
        return type(self)(self.source.edited(edits))

    def check(self) -> None:
        """Raise if this file cannot be planned for, saying which one can."""

    def link_key(self) -> KeyPath | None:
        """A key that may name a second file, which has to stay in step with this one."""
        return None

    def model_names(self) -> list[str]:
        """Where to look for the model's config.json, in order."""
        return [self.model] if self.model else []

    @property
    def loop(self) -> Loop:
        return Loop()

    def describe(self, notes: Notes, capability: Capability) -> Run:
        """The run that this config starts. Raises EstimateError if too little is known."""
        raise EstimateError(
            "the model is defined in code, which a config does not show",
            "For a traced answer, pass --workload module:function.",
        )

    def cautions(self) -> list[str]:
        """What the user should know about this reading."""
        if self.stated_world_size == 1:
            return []
        return [
            f"The file is written for {self.stated_world_size} GPUs, and stays so. To keep its "
            f"effective batch on one GPU, pass --set world_size={self.stated_world_size}."
        ]

    def left_to_code(self) -> list[str]:
        """Savings that the file has no key for."""
        return []

    def quiet(self, output: Path) -> Changes:
        """Keys, beyond those with the usual names, that keep a trial from leaving anything."""
        return {}

    def at_batch(self: Self, size: int) -> Self:
        """For a trial at any size, which keeps no effective batch. Two micro-batches need what
        any more do."""
        steps = min(self.accumulation, 2)
        changes: Changes = {self.slot("micro_batch"): size}
        if self.key("accumulation"):
            changes[self.slot("accumulation")] = steps
        if self.key("global_batch") not in (None, self.key("micro_batch")):
            changes[self.slot("global_batch")] = size * steps * self.stated_world_size
        return self.edited(self.step("batch", changes, "experiment").edits)

    # Levers. Each gives None where the file has no way to pull it, or it is pulled already.

    @property
    def accumulates(self) -> bool:
        """Whether a smaller micro-batch can leave the effective batch as it is."""
        return bool(self.slot("accumulation") or self.key("global_batch"))

    @property
    def batch_matters(self) -> str | None:
        """Why accumulation would not make up for a smaller batch."""
        return None

    def batch_sizes(self) -> Sequence[int]:
        """The micro-batches that the file can have, ascending, up to its own."""
        sizes = self.all_batch_sizes()
        return sizes[: bisect_right(sizes, self.micro_batch)]

    def all_batch_sizes(self) -> Sequence[int]:
        """Those, and the larger ones that less accumulation makes up for."""
        size = self.micro_batch
        if not self.slot("micro_batch") and not (
            self.key("global_batch") and self.slot("accumulation")
        ):
            return [size]
        if not self.accumulates:
            return range(1, size + 1)
        return divisors(size * self.accumulation)

    def batch_changes(self, size: int) -> Changes:
        changes: Changes = {self.slot("micro_batch"): size}
        if self.accumulates:
            changes[self.slot("accumulation")] = self.micro_batch * self.accumulation // size
        return changes

    def with_batch(self, size: int, matters: str | None = None) -> Step | None:
        if size == self.micro_batch:
            return None
        changes, before = self.batch_changes(size), self.global_batch
        after = self.edited(self.step("batch", changes, "speed").edits).global_batch
        warnings = self.batch_warnings()
        if after != before:
            warnings.append(
                "Nothing makes up for the smaller batch, so an epoch takes more, noisier steps. "
                "Accumulate gradients elsewhere, or consider a lower learning rate."
            )
            reason = f"effective batch falls from {before} to {after}"
            return self.step("batch", changes, "experiment", reason, warnings)
        if matters := self.batch_matters or matters:
            warnings.append(
                f"Accumulation does not fully make up for the smaller batch: {matters}. "
                "--keep batch forbids this change."
            )
        affects: Affects = "experiment" if matters else "speed"
        return self.step("batch", changes, affects, f"effective batch stays {before}", warnings)

    def batch_warnings(self) -> list[str]:
        return []

    def one_gpu_changes(self, world_size: int) -> Changes:
        if self.key("global_batch") or not self.accumulates:
            return {}
        return {self.slot("accumulation"): self.accumulation * world_size}

    def on_one_gpu(self, world_size: int) -> Step:
        """From a recipe written for several GPUs."""
        changes = self.one_gpu_changes(world_size)
        if self.accumulates or self.key("global_batch"):
            return self.step("batch", changes, "speed", f"does the work of {world_size} GPUs")
        warning = (
            f"The file cannot accumulate gradients, so on one GPU its effective batch is "
            f"{world_size} times smaller."
        )
        return self.step("batch", changes, "experiment", "one GPU", [warning])

    def eval_batch_sizes(self) -> Sequence[int]:
        slot, size = self.slot("eval_batch"), self.eval_batch
        if not (self.evaluates and slot and size) or slot == self.key("micro_batch"):
            return []
        return sorted({-(-size >> halvings) for halvings in range(size.bit_length() + 1)})

    def with_eval_batch(self, size: int) -> Step | None:
        if size == self.eval_batch:
            return None
        return self.step("batch", {self.slot("eval_batch"): size}, "speed")

    def with_precision(self, capability: Capability) -> Step | None:
        slot = self.slot("precision")
        if not slot or self.precision != "fp32":
            return None
        return self.to_mixed_precision({slot: True})

    def with_checkpointing(self) -> Step | None:
        slot = self.slot("checkpointing")
        if not slot or self.checkpointing:
            return None
        return self.step("checkpointing", {slot: True}, "speed", "recomputes activations")

    def without_checkpointing(self) -> Step | None:
        step = self.step("checkpointing", self.checkpointing_off(), "speed", "no recomputing")
        return step if self.checkpointing and not self.edited(step.edits).checkpointing else None

    def checkpointing_off(self) -> Changes:
        return {self.slot("checkpointing"): False}

    def with_chunked_loss(self) -> Step | None:
        return None

    @property
    def chunked_loss_can_cost(self) -> bool:
        return False

    def with_optimizer(self) -> Step | None:
        return None

    def with_lora(self) -> Step | None:
        return None

    def with_quantize(self) -> Step | None:
        return None

    def with_seq_len(self, length: int) -> Step | None:
        slot = self.slot("seq_len")
        if not slot or not self.seq_len or length >= self.seq_len:
            return None
        warning = f"Samples over {length} long are now cut or dropped, and may lose their labels."
        return self.step("seq-len", {slot: length}, "experiment", "shorter samples", [warning])

    @property
    def takes_buckets(self) -> bool:
        return False

    def with_buckets(self, settings: Mapping[str, object]) -> Step | None:
        """`settings` go by the names of NeMo's Lhotse data loader."""
        return None

    @property
    def from_scratch(self) -> bool:
        return False

    def with_layers(self, depth: int) -> Step | None:
        key = self.key("layers") and self.slot("layers")
        if not (self.from_scratch and key and self.layers and depth < self.layers):
            return None
        return self.step("layers", {key: depth}, "experiment", "a smaller model")

    def repairs(self, capability: Capability) -> list[Step]:
        """The steps without which this GPU cannot run the config properly."""
        return []

    def to_mixed_precision(self, changes: Mapping[Any, object], *warnings: str) -> Step:
        return self.step("precision", changes, "numerics", "mixed precision", warnings)

    def step(
        self,
        lever: str,
        changes: Mapping[Any, object],
        affects: Affects,
        reason: str = "",
        warnings: Iterable[str] = (),
    ) -> Step:
        return self.completed(
            Step(lever, self.edits_for(changes), affects, reason, tuple(warnings))
        )

    def edits_for(self, changes: Mapping[Any, object]) -> Edits:
        """Those changes that have a key and would change something, each at its origin."""
        source = self.source
        return {
            key_path(key) if value is REMOVE else source.origin(key): value
            for key, value in changes.items()
            if key is not None
            and (source.has(key) if value is REMOVE else source.get(key) != value)
        }

    def completed(self, step: Step) -> Step:
        """With whatever this framework adds to any step."""
        return step


def divisors(total: int) -> list[int]:
    small = [size for size in range(1, isqrt(total) + 1) if total % size == 0]
    return sorted({size for low in small for size in (low, total // low)})


def half_dtype(capability: Capability) -> Dtype:
    """By capability, since torch also claims bf16 where it is only emulated."""
    return "bf16" if capability >= AMPERE else "fp16"

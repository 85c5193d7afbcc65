"""What all dialects share: settings found through a table of keys, and the usual levers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import isqrt
from typing import Any, ClassVar, TypeVar

from gpufit.dialects.hints import key_path
from gpufit.dialects.reading import Affects, Notes, Step
from gpufit.dialects.source import Edits, Key, Source
from gpufit.documents import REMOVE, KeyPath, dotted
from gpufit.run import Dtype, Run

Capability = tuple[int, int]
Self = TypeVar("Self", bound="Dialect")

# bf16, tf32 and FlashAttention 2 all arrived with this generation.
AMPERE: Capability = (8, 0)


class Dialect(ABC):
    """One config, read by one framework's rules. It never changes: `edited` makes another."""

    name: ClassVar[str]
    # For each setting, its spellings, the one that wins first.
    keys: ClassVar[Mapping[str, Sequence[str]]] = {}
    # For each setting, the key to add when the file has none. Only keys that the framework reads.
    addable: ClassVar[Mapping[str, str]] = {}
    defaults: ClassVar[Mapping[str, Any]] = {}
    # Whether the rules may shorten and thin the model without being asked to.
    cuts_by_rule: ClassVar[bool] = False

    def __init__(self, source: Source) -> None:
        self.source = source

    @classmethod
    @abstractmethod
    def recognises(cls, source: Source) -> bool: ...

    @abstractmethod
    def describe(self, notes: Notes, capability: Capability) -> Run:
        """The run that this config starts. Raises EstimateError if too little is known."""

    def edited(self: Self, edits: Edits) -> Self:
        return type(self)(self.source.edited(edits))

    # Settings

    def key(self, setting: str) -> KeyPath | None:
        """Where the file states a setting."""
        named = self.source.hints.keys.get(setting)
        return named or self.source.first(*self.keys.get(setting, ()))

    def slot(self, setting: str) -> KeyPath | None:
        """Where a setting can be written."""
        added = self.addable.get(setting)
        return self.key(setting) or (key_path(added) if added else None)

    def count(self, setting: str) -> int | None:
        stated = self.source.count(self.key(setting))
        return stated or self.source.hints.facts.get(setting) or self.defaults.get(setting)

    @property
    def model(self) -> str | None:
        return self.source.hints.facts.get("model") or self.source.text(self.key("model"))

    @cached_property
    def micro_batch(self) -> int:
        if batch := self.count("micro_batch"):
            return batch
        raise self.source.error(
            self.key("micro_batch"),
            "no training batch size is set",
            "Add one, or name its key with --key micro_batch=dotted.path.",
        )

    @property
    def accumulation(self) -> int:
        return self.count("accumulation") or 1

    @property
    def global_batch(self) -> int:
        return self.micro_batch * self.accumulation * (self.count("world_size") or 1)

    @property
    def eval_batch(self) -> int | None:
        return self.count("eval_batch")

    @property
    def evaluates(self) -> bool:
        return self.eval_batch is not None

    @property
    def seq_len(self) -> int | None:
        return self.count("seq_len")

    @property
    def layers(self) -> int | None:
        return self.count("layers")

    @property
    def checkpointing(self) -> bool:
        default = self.defaults.get("checkpointing", False)
        return self.source.flag(self.key("checkpointing"), default)

    @property
    def precision(self) -> str | None:
        """fp32, amp-bf16 or amp-fp16 (autocast), pure-bf16 or pure-fp16; None if not known."""
        return "amp-fp16" if self.source.flag(self.key("precision")) else "fp32"

    @property
    def optimizer(self) -> str | None:
        return self.source.text(self.key("optimizer")) or self.defaults.get("optimizer")

    # Levers. Each gives None where the file has no way to pull it, or it is pulled already.

    @property
    def accumulates(self) -> bool:
        return self.slot("accumulation") is not None

    @property
    def batch_matters(self) -> str | None:
        """Why accumulation would not make up for a smaller batch."""
        return None

    def batch_sizes(self) -> Sequence[int]:
        """The micro-batches that the file can have, ascending, up to its own."""
        if not self.slot("micro_batch"):
            return [self.micro_batch]
        if not self.accumulates:
            return range(1, self.micro_batch + 1)
        return divisors(self.micro_batch * self.accumulation, up_to=self.micro_batch)

    def with_batch(self, size: int, matters: str | None = None) -> Step | None:
        if size == self.micro_batch:
            return None
        edits = self.batch_edits(size)
        after = self.edited(self.step("batch", edits, "speed").edits)
        if after.global_batch != self.global_batch:
            reason = f"effective batch falls from {self.global_batch} to {after.global_batch}"
            return self.step("batch", edits, "experiment", reason, self.smaller_batch_warnings())
        reason = f"effective batch stays {self.global_batch}"
        if matters := self.batch_matters or matters:
            warning = f"Accumulation does not make up for the smaller batch: {matters}."
            warnings = [f"{warning} --keep batch forbids this change."]
            return self.step("batch", edits, "experiment", reason, warnings)
        return self.step("batch", edits, "speed", reason)

    def batch_edits(self, size: int) -> dict[Key | None, object]:
        edits: dict[Key | None, object] = {self.slot("micro_batch"): size}
        if self.accumulates:
            edits[self.slot("accumulation")] = self.micro_batch * self.accumulation // size
        return edits

    def smaller_batch_warnings(self) -> list[str]:
        return [
            "The file has no gradient accumulation, so an epoch now takes more, smaller steps. "
            "Accumulate gradients in your script, or consider a lower learning rate."
        ]

    def eval_batch_sizes(self) -> Sequence[int]:
        size = self.eval_batch if self.evaluates and self.slot("eval_batch") else None
        return sorted({-(-size >> halvings) for halvings in range(31)} - {0}) if size else []

    def with_eval_batch(self, size: int) -> Step | None:
        if size == self.eval_batch:
            return None
        return self.step("batch", {self.slot("eval_batch"): size}, "speed")

    def with_precision(self, capability: Capability) -> Step | None:
        slot = self.slot("precision")
        if not slot or self.precision != "fp32":
            return None
        return self.step("precision", {slot: True}, "numerics")

    def with_checkpointing(self) -> Step | None:
        slot = self.slot("checkpointing")
        if not slot or self.checkpointing:
            return None
        return self.step("checkpointing", {slot: True}, "speed", "recomputes activations")

    def with_seq_len(self, length: int) -> Step | None:
        slot = self.slot("seq_len")
        if not slot or not self.seq_len or length >= self.seq_len:
            return None
        warning = f"Samples longer than {length} tokens are now cut, and may lose their labels."
        return self.step("seq-len", {slot: length}, "experiment", "shorter samples", [warning])

    def with_layers(self, depth: int) -> Step | None:
        """Only a dialect whose models train from scratch may list a key for `layers`."""
        key = self.key("layers")
        if not key or not self.layers or depth >= self.layers:
            return None
        return self.step("layers", {key: depth}, "experiment", "a smaller model")

    def repairs(self, capability: Capability) -> list[Step]:
        """The steps without which this GPU cannot run the config at all."""
        return []

    def step(
        self,
        lever: str,
        edits: Mapping[Any, object],
        affects: Affects,
        reason: str = "",
        warnings: Iterable[str] = (),
    ) -> Step:
        """A step of those edits that have a key and would change something."""
        real = {
            key_path(key): value
            for key, value in edits.items()
            if key is not None
            and (self.source.has(key) if value is REMOVE else self.source.get(key) != value)
        }
        return Step(lever, real, affects, reason, tuple(warnings))

    def shown(self, setting: str) -> str:
        """The name by which the user knows a setting."""
        slot = self.slot(setting)
        return dotted(slot) if slot else setting


def divisors(total: int, up_to: int) -> list[int]:
    small = [size for size in range(1, min(isqrt(total), up_to) + 1) if total % size == 0]
    return sorted({size for low in small for size in (low, total // low) if size <= up_to})


def half_dtype(capability: Capability) -> Dtype:
    """By capability, since torch also claims bf16 where it is only emulated."""
    return "bf16" if capability >= AMPERE else "fp16"

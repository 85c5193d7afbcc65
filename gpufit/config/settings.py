"""The settings of a config, found through its dialect's table of keys."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from gpufit.config.hints import key_path
from gpufit.config.source import Source
from gpufit.documents import KeyPath, dotted


class Settings:
    # For each setting, its spellings, the one that wins first.
    keys: ClassVar[Mapping[str, Sequence[str]]] = {}
    # For each setting, the key to add when the file has none. Only keys that the framework reads.
    addable: ClassVar[Mapping[str, str]] = {}
    defaults: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, source: Source) -> None:
        self.source = source

    def key(self, setting: str) -> KeyPath | None:
        """Where the file states a setting."""
        named = self.source.hints.keys.get(setting)
        return self.source.origin(named) if named else self.find(setting)

    def find(self, setting: str) -> KeyPath | None:
        return self.source.first(*self.keys.get(setting, ()))

    def slot(self, setting: str) -> KeyPath | None:
        """Where a setting can be written. An expression is never overwritten."""
        if key := self.key(setting):
            return None if self.source.is_deferred(key) else key
        return self.new_key(setting)

    def new_key(self, setting: str) -> KeyPath | None:
        return key_path(self.addable[setting]) if setting in self.addable else None

    def shown(self, setting: str) -> str:
        """The name by which the user knows a setting."""
        key = self.key(setting) or self.new_key(setting)
        return dotted(self.source.home(key)[1]) if key else setting

    def count(self, setting: str) -> int | None:
        """From the file, else --set, else the default. None too for an expression."""
        key, given = self.key(setting), self.source.hints.facts.get(setting)
        if self.source.is_deferred(key):
            return given
        return self.source.count(key) or given or self.defaults.get(setting)

    def overruled(self) -> list[str]:
        """Warnings for each --set that loses to the file, and each batch that a later one beats."""
        return self.written_twice() + [
            f"--set {name} is not used, as the file sets {self.shown(name)}."
            for name, given in self.source.hints.facts.items()
            if name != "model"
            and not self.source.is_deferred(self.key(name))
            and self.source.get(self.key(name), given) != given
        ]

    def written_twice(self) -> list[str]:
        keys = dict.fromkeys(self.key(name) for name in ("micro_batch", "global_batch"))
        return [
            f"{dotted(key)} is written twice in {document.path.name}, on lines {earlier} and "
            f"{document.line(key)}. The later one counts: remove the other."
            for document, key in map(self.source.home, filter(None, keys))
            if (earlier := document.overridden_line(key))
        ]

    @property
    def model(self) -> str | None:
        return self.source.hints.facts.get("model") or self.stated_model

    @property
    def stated_model(self) -> str | None:
        return self.source.text(self.key("model"))

    @property
    def stated_world_size(self) -> int:
        """The number of GPUs that the file itself shows."""
        return 1

    @property
    def world_size(self) -> int:
        return self.source.hints.facts.get("world_size") or self.stated_world_size

    @property
    def micro_batch(self) -> int:
        """Samples in one forward pass on one GPU."""
        stated = self.source.count(self.key("micro_batch")) or self.defaults.get("micro_batch")
        if stated:
            return int(stated)
        if total := self.source.count(self.key("global_batch")):
            return -(-total // (self.count("accumulation") or 1))
        raise self.source.error(
            self.key("micro_batch"),
            "no training batch size was found in this file",
            "Pass the file that sets the batch, or name its key with --key micro_batch=a.b.",
        )

    @property
    def accumulation(self) -> int:
        if stated := self.count("accumulation"):
            return stated
        total = self.count("global_batch") or 0
        return max(total // self.world_size // self.micro_batch, 1)

    @property
    def global_batch(self) -> int:
        """Samples in one optimizer step, over all GPUs."""
        return self.count("global_batch") or self.micro_batch * self.accumulation * self.world_size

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
        stated = self.source.get(self.key("optimizer"))
        return stated if isinstance(stated, str) and stated else self.defaults.get("optimizer")

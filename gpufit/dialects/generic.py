"""Home-made configs. Nothing says which keys the script reads, so none is ever added."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from itertools import islice

from gpufit.config.dialect import AMPERE, Capability, Changes, Dialect, half_dtype
from gpufit.config.references import leaves
from gpufit.config.source import Source
from gpufit.config.step import Notes, Step
from gpufit.core.run import Run
from gpufit.core.text import quoted
from gpufit.dialects.common import search
from gpufit.dialects.common.optimizers import traced_optimizer
from gpufit.dialects.common.precision import dtypes
from gpufit.dialects.common.pretrained import card_of, pretrained_run, traced_attention
from gpufit.dialects.common.stand_in import generic_run
from gpufit.dialects.common.steps import FP16_WARNING, off_bf16
from gpufit.documents import KeyPath, dotted

_CONTRASTIVE = re.compile(
    r"simclr|simcse|contrastive|infonce|ntxent|moco|queue_size|negatives", re.I
)
_PRETRAINED = re.compile(r"pretrain|model_?(path|name|id)|base_?model|finetun|from_", re.I)
_GPU_COUNT = re.compile(r"(n|num)_?gpus?|world_size|dp(_size)?", re.I)
# A comment that shows the batch being divided by the accumulation.
_TOTAL_IN_COMMENT = re.compile(r"^[^#\n]*#.*batch_?size */+ *\(?\w*(grad|acc)", re.I | re.M)


class Generic(Dialect):
    name = "generic"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return True

    @cached_property
    def candidates(self) -> dict[str, list[KeyPath]]:
        found = search.candidates(self.source)
        named = {self.source.origin(key) for key in self.source.hints.keys.values()}
        found = {name: [key for key in keys if key not in named] for name, keys in found.items()}
        # nanoT5 and its forks divide optim.batch_size by optim.grad_acc.
        divides = found.get("accumulation") == [("optim", "grad_acc")]
        if (divides or _TOTAL_IN_COMMENT.search(self.source.document.text)) and not found.get(
            "global_batch"
        ):
            found["global_batch"] = found.pop("micro_batch", [])
        return found

    def find(self, setting: str) -> KeyPath | None:
        keys = self.candidates.get(setting, [])
        if setting == "micro_batch" and len(keys) > 1:
            raise self.source.error(keys[0], *self._choice(setting))
        if setting == "precision":  # beside each other, fp16 and bf16 are one setting
            keys = sorted(keys, key=lambda key: not self._is_half(key))[:1]
        if setting == "checkpointing":
            keys = [key for key in keys if self.source.is_flag(key)]
        if setting == "micro_batch" and not keys and not self.key("accumulation"):
            return self.key("global_batch")  # on one GPU, with nothing to split it
        return keys[0] if len(keys) == 1 else None

    def _choice(self, setting: str) -> tuple[str, str]:
        names = [dotted(key) for key in self.candidates[setting][:9]]
        listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
        hint = f"Choose with --key {quoted(f'{setting}={names[0]}')}."
        return f"{setting} could be any of {listed}", hint

    def model_names(self) -> list[str]:
        """A name in such a file does not show that Transformers builds the model."""
        return super().model_names() if "model" in self.source.hints.facts else []

    def cautions(self) -> list[str]:
        unsettled = [
            "{}, so it is left alone. {}".format(*self._choice(setting))
            for setting in ("accumulation", "seq_len")
            if len(self.candidates.get(setting, [])) > 1 and not self.key(setting)
        ]
        gpus = (
            f"{dotted(key)} is {value}, but this is planned for one GPU. If the batch is for each "
            f"GPU, --set world_size={value} keeps the effective batch."
            for key, value in leaves(self.source.data)
            if _GPU_COUNT.fullmatch(str(key[-1])) and type(value) is int and value > 1
        )
        return [*super().cautions(), *unsettled, *islice(gpus, 1)]

    def _is_half(self, key: KeyPath) -> bool:
        if self.source.is_flag(key):
            return self.source.flag(key)
        return "16" in str(self.source.get(key))

    @property
    def precision(self) -> str | None:
        key = self.key("precision")
        if not key or self.source.is_deferred(key):
            return None
        if not self._is_half(key):
            return "fp32"
        return (
            "amp-bf16" if re.search("bf", f"{key[-1]}{self.source.get(key)}", re.I) else "amp-fp16"
        )

    @property
    def from_scratch(self) -> bool:
        return not any(
            _PRETRAINED.search(str(key[-1])) and value for key, value in leaves(self.source.data)
        )

    def describe(self, notes: Notes, capability: Capability) -> Run:
        facts = self.source.hints.facts
        if "hidden_size" in facts:
            return generic_run(self, notes)
        if "model" not in facts:
            return super().describe(notes, capability)
        notes.assumptions.append("A plain loop stands in for your script's, with a wider margin.")
        weights, autocast = dtypes(self)
        return replace(
            pretrained_run(self, notes, None, card_of(self)),
            weights=weights,
            autocast=autocast,
            optimizer=traced_optimizer(self.optimizer, notes),
            attention=traced_attention(self, None, notes),
            stand_in=True,
        )

    @property
    def accumulates(self) -> bool:
        return super().accumulates and (
            self.key("micro_batch") != self.key("global_batch") or not self.key("micro_batch")
        )

    @property
    def batch_matters(self) -> str | None:
        found = _CONTRASTIVE.search(f"{self.source.document.path.name} {self.source.data}")
        return found and f"{found[0]} suggests a loss that compares the samples of a batch"

    def batch_warnings(self) -> list[str]:
        batch = self.shown("micro_batch")
        if (
            self.key("global_batch")
            or not self.accumulates
            or re.search("micro|gpu|device", batch, re.I)
        ):
            return []
        return [
            f"{batch} is taken as the size of one forward pass. If your script divides it by "
            f"{self.shown('accumulation')}, pass --key {quoted(f'global_batch={batch}')}."
        ]

    def with_precision(self, capability: Capability) -> Step | None:
        if self.precision != "fp32":
            return None
        named = self.source.hints.keys.get("precision")
        for key in [named] if named else self.candidates["precision"]:
            value = self._mixed_precision_for(key, capability)
            if value is not None:
                return self.to_mixed_precision({key: value})
        return None

    def _mixed_precision_for(self, key: KeyPath, capability: Capability) -> object:
        """None where the words that the script takes are unknown."""
        name, line = str(key[-1]).lower(), self.source.document.line(key)
        written = self.source.document.text.splitlines()[line - 1] if line else ""
        if name == "mixed_precision" and re.search(r"""[:=]\s*["']?no\b""", written):
            return half_dtype(capability)  # Accelerate's, in which YAML takes `no` for a boolean
        usable = self.source.is_flag(key) and ("bf16" not in name or capability >= AMPERE)
        return True if usable else None

    def repairs(self, capability: Capability) -> list[Step]:
        key = self.key("precision")
        if capability >= AMPERE or self.precision != "amp-bf16" or not key:
            return []
        value = self.source.get(key)
        changes: Changes = {key: False}
        if isinstance(value, str) and not self.source.is_flag(key):
            changes = {key: value.replace("bf16", "fp16").replace("bfloat16", "float16")}
        elif self.source.is_flag(
            twin := (*key[:-1], str(key[-1]).replace("bf", "fp").replace("BF", "FP"))
        ):
            changes[twin] = True
        return [off_bf16(self, changes, None if changes == {key: False} else FP16_WARNING)]

    def left_to_code(self) -> list[str]:
        savings = {
            "gradient accumulation": not self.accumulates and not self.batch_matters,
            "mixed precision (torch.autocast)": self.precision in (None, "fp32"),
            "checkpointing (torch.utils.checkpoint)": not self.checkpointing,
        }
        return [saving for saving, missing in savings.items() if missing]

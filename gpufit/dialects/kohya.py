"""kohya's sd-scripts. Table names mean nothing, and a dataset file's batch overrides the main's."""

from __future__ import annotations

from functools import cached_property

from gpufit.config.dialect import AMPERE, Capability, Changes, Dialect, half_dtype
from gpufit.config.source import Source
from gpufit.config.step import Step
from gpufit.dialects.common.optimizers import is_32bit_adam
from gpufit.dialects.common.steps import (
    batches_in_proportion,
    off_bf16,
    to_8bit_optimizer,
)
from gpufit.documents import KeyPath

_OWN_KEYS = """network_module network_dim save_model_as caption_extension cache_latents
enable_bucket dataset_config LoRA_type""".split()
_NAMES = {
    "model": "pretrained_model_name_or_path",
    "micro_batch": "train_batch_size",
    "accumulation": "gradient_accumulation_steps",
    "checkpointing": "gradient_checkpointing",
    "precision": "mixed_precision",
    "optimizer": "optimizer_type",
}


def _flattened(source: Source) -> dict[str, KeyPath]:
    """As the scripts read the file: one level of tables is dissolved, and the last key wins."""
    found: dict[str, KeyPath] = {}
    for name, value in source.document.data.items():
        inner = {key: (name, key) for key in value} if isinstance(value, dict) else {name: (name,)}
        found |= inner
    return found | {str(key[-1]): key for key in source.edits if key[-1] in _NAMES.values()}


def _is_dataset_file(data: object) -> bool:
    datasets = data.get("datasets") if isinstance(data, dict) else None
    return isinstance(datasets, list) and any(
        isinstance(d, dict) and "subsets" in d for d in datasets
    )


class Kohya(Dialect):
    name = "kohya"
    defaults = {"micro_batch": 1}

    @classmethod
    def recognises(cls, source: Source) -> bool:
        names = _flattened(source)
        main = "train_batch_size" in names or "pretrained_model_name_or_path" in names
        return _is_dataset_file(source.data) or (main and any(key in names for key in _OWN_KEYS))

    @cached_property
    def _flat(self) -> dict[str, KeyPath]:
        return _flattened(self.source)

    def _is_on(self, name: str) -> bool:
        return name in self._flat and self.source.is_on(self._flat[name])

    def link_key(self) -> KeyPath | None:
        return self._flat.get("dataset_config")

    def model_names(self) -> list[str]:
        return []

    @cached_property
    def _batch_keys(self) -> list[KeyPath]:
        """The key that decides each dataset's batch, the largest batch first."""
        source = self.source
        root = () if _is_dataset_file(source.data) else self.link_key()
        main = [self._flat["train_batch_size"]] if "train_batch_size" in self._flat else []
        if root is None or not _is_dataset_file(source.get(root)):
            return main
        keys = [
            source.first(
                (*root, "datasets", index, "batch_size"), (*root, "general", "batch_size"), *main
            )
            for index in range(len(source.get((*root, "datasets"))))
        ]
        return sorted(filter(None, dict.fromkeys(keys)), key=lambda key: -source.number(key))

    def check(self) -> None:
        if _is_dataset_file(self.source.data) and not self._batch_keys:
            message = "this dataset file sets no batch size"
            raise self.source.error(None, message, "Pass the main training config instead.")

    def find(self, setting: str) -> KeyPath | None:
        if setting == "micro_batch":
            return next(iter(self._batch_keys), None)
        return self._flat.get(_NAMES.get(setting, ""))

    def new_key(self, setting: str) -> KeyPath | None:
        if _is_dataset_file(self.source.data) or setting not in _NAMES:
            return None
        return (*self._flat.get("train_batch_size", ("",))[:-1], _NAMES[setting])

    @property
    def precision(self) -> str | None:
        if _is_dataset_file(self.source.data):
            return None
        mode = self.source.get(self.key("precision"))
        if mode not in ("fp16", "bf16"):
            return "fp32"
        return f"{'pure' if self._is_on(f'full_{mode}') else 'amp'}-{mode}"

    @property
    def accumulates(self) -> bool:
        return super().accumulates and not self._is_on("fused_backward_pass")

    def all_batch_sizes(self) -> list[int]:
        """Every dataset shares one accumulation, so each batch must shrink by the same factor."""
        batches = [self.source.count(key) or 1 for key in self._batch_keys]
        sizes = list(super().all_batch_sizes())
        exact = [s for s in sizes if all(b * s % self.micro_batch == 0 for b in batches)]
        return exact if self.accumulates else sizes

    def batch_changes(self, size: int) -> Changes:
        scaled = batches_in_proportion(self, self._batch_keys, size)
        return scaled | super().batch_changes(size)

    def batch_warnings(self) -> list[str]:
        if _is_dataset_file(self.source.data):
            return ["Pass the main config instead, and its accumulation rises to match."]
        unread = self.source.get(self.link_key())
        if unread and isinstance(unread, str):
            return [f"{unread} was not found. A batch_size in it would override this file's."]
        return []

    def with_precision(self, capability: Capability) -> Step | None:
        if self.precision != "fp32":
            return None
        changes = {self.slot("precision"): half_dtype(capability)}
        return self.to_mixed_precision(changes)

    def with_optimizer(self) -> Step | None:
        slot = self.slot("optimizer")
        taken = self._is_on("use_8bit_adam") or self._is_on("use_lion_optimizer")
        if not slot or taken or "optimizer" in self._flat or not is_32bit_adam(self.optimizer):
            return None
        changes = {slot: "AdamW8bit"}
        return to_8bit_optimizer(self, changes)

    def repairs(self, capability: Capability) -> list[Step]:
        if capability >= AMPERE or "bf16" not in (self.precision or ""):
            return []
        changes: Changes = {self.key("precision"): "fp16"}
        if self._is_on("full_bf16"):
            changes[self._flat["full_bf16"]] = False
        return [off_bf16(self, changes)]

"""Lightning CLI files, and Hydra projects. Only the `trainer` block is standard."""

from __future__ import annotations

import re
from functools import cached_property

from gpufit.config.dialect import AMPERE, Capability, Changes
from gpufit.config.source import Source
from gpufit.config.step import Step
from gpufit.core.run import Loop
from gpufit.dialects.common.devices import devices_in, to_one_device
from gpufit.dialects.common.precision import LIGHTNING_PRECISIONS
from gpufit.dialects.common.steps import off_bf16
from gpufit.dialects.generic import Generic
from gpufit.documents import KeyPath

_TRAINER_KEYS = {"accumulation": "accumulate_grad_batches", "precision": "precision"}
# Arguments that a home-made block named `trainer` is unlikely to have.
_OWN_KEYS = """accumulate_grad_batches accelerator devices gradient_clip_val val_check_interval
check_val_every_n_epoch log_every_n_steps limit_train_batches limit_val_batches min_epochs
num_sanity_val_steps default_root_dir fast_dev_run enable_checkpointing""".split()
_FORBIDS_ACCUMULATION = re.compile(r"GradientAccumulationScheduler|GAN\b|[dD]iscriminator")


def _trainer_block(source: Source) -> KeyPath | None:
    for root in ((), ("fit",)):
        block = (*root, "trainer")
        by_cli = source.has(
            *[(*root, *k.split(".")) for k in ("seed_everything", "model.class_path")]
        )
        by_hydra = "lightning" in str(source.get((*block, "_target_")))
        if by_cli or by_hydra or source.has(*[(*block, key) for key in _OWN_KEYS]):
            return block
    return None


class Lightning(Generic):
    name = "lightning"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return _trainer_block(source) is not None

    @cached_property
    def trainer(self) -> KeyPath:
        return _trainer_block(self.source) or ("trainer",)

    def find(self, setting: str) -> KeyPath | None:
        if setting not in _TRAINER_KEYS:
            return super().find(setting)
        stated = self.source.first((*self.trainer, _TRAINER_KEYS[setting]))
        # A project may feed the Trainer from a key of its own.
        return stated or (super().find(setting) if setting == "accumulation" else None)

    def key(self, setting: str) -> KeyPath | None:
        """Beside a global batch, as in Megatron, the model accumulates and the Trainer must not."""
        return None if setting == "accumulation" and self._derives else super().key(setting)

    @property
    def _derives(self) -> bool:
        stated = super().key("accumulation")
        is_unused = not stated or self.source.get(stated) == 1
        return is_unused and bool(
            self.candidates.get("global_batch") and self.candidates.get("micro_batch")
        )

    def new_key(self, setting: str) -> KeyPath | None:
        if setting not in _TRAINER_KEYS or (setting == "accumulation" and self._derives):
            return None
        return (*self.trainer, _TRAINER_KEYS[setting])

    @property
    def stated_world_size(self) -> int:
        return devices_in(self.source, self.trainer)

    @property
    def precision(self) -> str | None:
        return LIGHTNING_PRECISIONS.get(str(self.source.get(self.key("precision"), 32)))

    @property
    def loop(self) -> Loop:
        clips = self.source.is_on((*self.trainer, "gradient_clip_val"))
        return Loop(zero_grad="before-backward", outputs_until="backward", clips=clips)

    @property
    def accumulates(self) -> bool:
        forbidden = self.accumulation == 1 and _FORBIDS_ACCUMULATION.search(str(self.source.data))
        return super().accumulates and not forbidden

    def batch_changes(self, size: int) -> Changes:
        return super().batch_changes(size) | self._intervals(self.micro_batch / size)

    def _intervals(self, factor: float) -> Changes:
        """As integers these count micro-batches. As floats they are fractions, and stay."""
        names = ["val_check_interval", "limit_train_batches"]
        if self.key("eval_batch") in (None, self.key("micro_batch")):
            names.append("limit_val_batches")
        return self._scaled(names, factor)

    def _scaled(self, names: list[str], factor: float) -> Changes:
        counts = {(*self.trainer, name): self.source.get((*self.trainer, name)) for name in names}
        return {
            key: max(round(n * factor), 1)
            for key, n in counts.items()
            if type(n) is int and n > 0 and not self._derives
        }

    def batch_warnings(self) -> list[str]:
        if not self.accumulates or self.accumulation > 1 or self._derives:
            return []
        return [
            "Lightning refuses accumulation if the module uses manual optimization, as GANs do."
        ]

    def one_gpu_changes(self, world_size: int) -> Changes:
        changes = super().one_gpu_changes(world_size) | to_one_device(self.source, self.trainer)
        names = ["val_check_interval", "limit_train_batches", "limit_val_batches"]
        return changes | self._scaled(names, world_size)

    def with_eval_batch(self, size: int) -> Step | None:
        if size == self.eval_batch or not self.eval_batch:
            return None
        limit = self._scaled(["limit_val_batches"], self.eval_batch / size)
        return self.step("batch", {self.slot("eval_batch"): size, **limit}, "speed")

    def _spelled(self, name: str) -> object:
        """Lightning 1 knows only the bare names, which Lightning 2 still takes."""
        stated = self.source.get(self.key("precision"))
        is_old = "-" not in str(stated) if stated else self.source.has((*self.trainer, "gpus"))
        return f"{name}-mixed" if not is_old else 16 if name == "16" else name

    def with_precision(self, capability: Capability) -> Step | None:
        slot = self.slot("precision")
        if not slot or self.precision != "fp32":
            return None
        changes = {slot: self._spelled("bf16" if capability >= AMPERE else "16")}
        return self.to_mixed_precision(changes)

    def repairs(self, capability: Capability) -> list[Step]:
        if capability >= AMPERE or "bf16" not in (self.precision or ""):
            return []
        changes = {self.slot("precision"): self._spelled("16")}
        return [off_bf16(self, changes)]

"""Hydra. A file is one fragment of many, so a key that it lacks may well be set in another."""

from __future__ import annotations

from gpufit.config.source import Source
from gpufit.dialects.generic import Generic
from gpufit.dialects.lightning import Lightning
from gpufit.documents import KeyPath


class Hydra(Generic):
    name = "hydra"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        is_package = source.document.text.lstrip().startswith("# @package")
        return is_package or isinstance(source.get("defaults"), list) or source.has("_target_")

    def check(self) -> None:
        if not self.key("micro_batch") and not self.key("global_batch"):
            raise self.source.error(
                None,
                "this Hydra fragment sets no training batch size",
                "Pass the one that does, often in data/ or experiment/, or use --key micro_batch=.",
            )

    def cautions(self) -> list[str]:
        overridden = "Another Hydra fragment, or the command line, may override this file's values."
        return [*super().cautions(), overridden]


class HydraLightning(Hydra, Lightning):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        return Hydra.recognises(source) and Lightning.recognises(source)

    def new_key(self, setting: str) -> KeyPath | None:
        """Only a block with its own `_target_` is known to be the whole of the Trainer."""
        return super().new_key(setting) if self.source.has((*self.trainer, "_target_")) else None

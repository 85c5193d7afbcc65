"""NeMo. A batch may be a number of samples, one for each bucket, or seconds of audio."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gpufit.config.dialect import Changes, Dialect, divisors
from gpufit.config.source import Source
from gpufit.config.step import BATCH_NORM_REASON, Step
from gpufit.dialects.common.steps import batches_in_proportion
from gpufit.dialects.lightning import Lightning
from gpufit.documents import KeyPath

_DATA = ("model", "train_ds")


class Nemo(Lightning):
    name = "nemo"
    keys = {
        "model": ["init_from_pretrained_model", "init_from_nemo_model"],
        "eval_batch": ["model.validation_ds.batch_size"],
        "layers": ["model.encoder.n_layers"],
        "optimizer": ["model.optim.name"],
    }

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return isinstance(source.get(_DATA), dict) and source.has("trainer", "exp_manager")

    def _batch_keys(self) -> list[KeyPath]:
        """Those that rule the batch, the longest bucket's first."""
        lhotse = ["bucket_batch_size", "batch_duration"] * self.source.is_on((*_DATA, "use_lhotse"))
        key = self.source.first(
            *[(*_DATA, n) for n in (*lhotse, "bucketing_batch_size", "batch_size")]
        )
        if key and isinstance(buckets := self.source.get(key), list):
            return [(*key, index) for index in reversed(range(len(buckets)))]
        return [key] if key else []

    def find(self, setting: str) -> KeyPath | None:
        if setting == "micro_batch":
            return next(iter(self._batch_keys()), None)
        if setting in ("accumulation", "precision"):
            return super().find(setting)
        return self.source.first(*self.keys.get(setting, ()))

    @property
    def stated_model(self) -> str | None:
        stated = self.source.get(self.key("model"))
        return stated if isinstance(stated, str) else None

    @property
    def from_scratch(self) -> bool:
        return not self.source.is_on(*self.keys["model"], "init_from_ptl_ckpt")

    def cautions(self) -> list[str]:
        seconds = "The batch is counted in seconds of audio, not in samples."
        return Dialect.cautions(self) + [seconds] * self._in_seconds

    @property
    def _in_seconds(self) -> bool:
        return (self.key("micro_batch") or ("",))[-1] == "batch_duration"

    @property
    def batch_matters(self) -> str | None:
        if self.source.get("model.encoder.conv_norm_type") == "batch_norm" or self.source.is_on(
            "model.encoder.jasper"
        ):
            return BATCH_NORM_REASON
        sizes = [self.source.count(key) or 1 for key in self._batch_keys()]
        uneven = any(size % self.micro_batch for size in sizes)
        return "the buckets' sizes are rounded down" if uneven else None

    def all_batch_sizes(self) -> Sequence[int]:
        own = self.micro_batch
        if len(self._batch_keys()) > 1:
            steps = divisors(self.accumulation) if self.accumulates else [1]
            return divisors(own) + [own * factor for factor in steps[1:]]
        # A batch must still hold the longest clip.
        least = self.source.number((*_DATA, "max_duration"), 40) if self._in_seconds else 1
        return [size for size in super().all_batch_sizes() if size >= min(least, own)]

    def batch_changes(self, size: int) -> Changes:
        buckets = batches_in_proportion(self, self._batch_keys(), size)
        return buckets | super().batch_changes(size)

    @property
    def takes_buckets(self) -> bool:
        return self.source.is_on((*_DATA, "use_lhotse"))

    def with_buckets(self, settings: Mapping[str, object]) -> Step | None:
        sizes = settings["bucket_batch_size"]
        assert isinstance(sizes, list)
        # Lhotse would hold each bucket to these limits too.
        limits = ("batch_size", "batch_duration", "quadratic_duration")
        values = {
            **settings,
            "use_bucketing": True,
            "num_buckets": len(sizes),
            **dict.fromkeys(limits),
        }
        changes = {(*_DATA, name): value for name, value in values.items()}
        warning = (
            "Each bucket has its own batch, and clips beyond max_duration or max_tps are dropped."
        )
        return self.step("batch", changes, "experiment", "a batch for each length", [warning])

    def batch_warnings(self) -> list[str]:
        return []

    def left_to_code(self) -> list[str]:
        return []

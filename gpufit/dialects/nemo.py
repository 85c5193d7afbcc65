"""NeMo. A batch may be a number of samples, one for each bucket, or seconds of audio."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Place, existing
from gpufit.config.settings import BATCH_NORM_REASON, Settings, several_gpus_warnings
from gpufit.config.step import Step
from gpufit.dialects import generic, lightning
from gpufit.dialects.dialect import Setup
from gpufit.documents import KeyPath

_DATA = ("model", "train_ds")
_PRETRAINED = ("init_from_pretrained_model", "init_from_nemo_model")
KEYS = {
    "model": existing(*_PRETRAINED),
    "eval_batch": existing("model.validation_ds.batch_size"),
    "layers": existing("model.encoder.n_layers"),
    "optimizer": existing("model.optim.name"),
    **dict.fromkeys(["global_batch", "seq_len", "checkpointing"], Place()),
}


def detect(config: Config) -> bool:
    return isinstance(config.get(_DATA), dict) and config.has("trainer", "exp_manager")


def _uses_lhotse(config: Config) -> bool:
    return config.is_on((*_DATA, "use_lhotse"))


def _batch_keys(config: Config) -> list[KeyPath]:
    """Returns the keys that rule the batch, the longest bucket's first."""
    names = ["bucketing_batch_size", "batch_size"]
    if _uses_lhotse(config):
        names = ["bucket_batch_size", "batch_duration", *names]
    key = config.first(*[(*_DATA, name) for name in names])
    if key and isinstance(buckets := config.get(key), list):
        return [(*key, index) for index in reversed(range(len(buckets)))]
    return [key] if key else []


def read(config: Config) -> Settings:
    batches = _batch_keys(config)
    found = {"accumulation": generic.candidates(config).get("accumulation", [])}
    keys = lightning.find_keys(config, found, {**KEYS, "micro_batch": existing(*batches[:1])})
    is_named = isinstance(config.get(keys.of("model")), str)  # or it is a block of several models
    settings = lightning.settings_of(keys if is_named else keys.without("model"), found)
    warnings = several_gpus_warnings(settings.stated_world_size)
    if _is_in_seconds(settings):
        warnings.append("The batch is counted in seconds of audio, not in samples.")
    return replace(
        settings,
        keys=keys,
        warnings=warnings,
        from_scratch=not config.is_on(*_PRETRAINED, "init_from_ptl_ckpt"),
        batch_affects_results=_batch_affects_results(config, batches, settings.micro_batch),
        batch_warnings=[],
        other_batches=batches,
        savings_without_keys=[],
    )


def _is_in_seconds(settings: Settings) -> bool:
    return (settings.keys.of("micro_batch") or ("",))[-1] == "batch_duration"


def _batch_affects_results(config: Config, batches: list[KeyPath], least: int) -> str | None:
    is_normalised = config.get("model.encoder.conv_norm_type") == "batch_norm"
    if is_normalised or config.is_on("model.encoder.jasper"):
        return BATCH_NORM_REASON
    is_uneven = least and any(config.number(key, 1) % least for key in batches)
    return "the buckets' sizes are rounded down" if is_uneven else None


def _batch_sizes(setup: Setup, sizes: Sequence[int]) -> Sequence[int]:
    settings, own = setup.settings, setup.settings.micro_batch
    if len(settings.other_batches) > 1:
        return [size for size in sizes if own % size == 0 or size % own == 0]
    # A batch must still hold the longest clip.
    least = setup.config.number((*_DATA, "max_duration"), 40) if _is_in_seconds(settings) else 1
    return [size for size in sizes if size >= min(least, own)]


def _buckets(setup: Setup, values: Mapping[str, object]) -> Step | None:
    """`values` go by the names of the Lhotse data loader."""
    if not _uses_lhotse(setup.config):
        return None
    sizes = values.get("bucket_batch_size")
    # Lhotse would hold each bucket to these limits too.
    limits = dict.fromkeys(["batch_size", "batch_duration", "quadratic_duration"])
    count = len(sizes) if isinstance(sizes, list) else None
    stated = {**values, "use_bucketing": True, "num_buckets": count, **limits}
    changes: Changes = {(*_DATA, name): value for name, value in stated.items()}
    warning = "Each bucket has its own batch, and clips beyond max_duration or max_tps are dropped."
    return setup.step("batch", changes, "experiment", "a batch for each length", [warning])


def trial_overrides(setup: Setup, output: Path) -> Changes:
    if not isinstance(manager := setup.config.get("exp_manager"), dict):
        return {}
    loggers = [name for name in manager if name.startswith("create_") and name.endswith("_logger")]
    changes: Changes = {("exp_manager", name): False for name in loggers}
    changes["exp_manager.create_checkpoint_callback"] = False
    return {**changes, "exp_manager.exp_dir": str(output)}


DIALECT = replace(
    lightning.DIALECT,
    name="nemo",
    detect=detect,
    read=read,
    batch=replace(lightning.DIALECT.batch, sizes=_batch_sizes, buckets=_buckets),
    trial_overrides=trial_overrides,
)

"""NeMo. A batch may be a number of samples, one for each bucket, or seconds of audio."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Place, existing
from gpufit.config.references import leaves
from gpufit.config.settings import BATCH_NORM_REASON, Settings, several_gpus_warnings
from gpufit.config.step import Step
from gpufit.dialects import generic, lightning
from gpufit.dialects.dialect import Setup
from gpufit.dialects.options.nemo import OPTIONS
from gpufit.documents import KeyPath

_DATA = ("model", "train_ds")
_PRETRAINED = ("init_from_pretrained_model", "init_from_nemo_model")
# NeMo's modules with batch normalisation, each with the key that can name another norm, if any.
_NORM_KEYS = {
    "ConformerEncoder": "conv_norm_type",
    "SqueezeformerEncoder": "conv_norm_type",
    "ConvASREncoder": "normalization_mode",
    "ECAPAEncoder": None,
    "SpeakerDecoder": None,
    "ConvASRDecoderReconstruction": None,
}
# Keys of the vocoders, codecs and other models that step several optimizers by themselves.
_MANUALLY_OPTIMIZED = """generator discriminator l1_loss_factor synthesizer audio_decoder
downstream_heads""".split()
_REFUSES_ACCUMULATION = "This model uses manual optimization, so Lightning refuses accumulation."
KEYS = {
    "model": existing(*_PRETRAINED),
    "eval_batch": existing(
        "model.validation_ds.batch_size", "model.validation_ds.dataloader_params.batch_size"
    ),
    "layers": existing("model.encoder.n_layers"),
    "optimizer": existing("model.optim.name"),
    **dict.fromkeys(["global_batch", "seq_len", "checkpointing"], Place()),
}


def detect(config: Config) -> bool:
    return isinstance(config.get(_DATA), dict) and config.has("trainer", "exp_manager")


def _loader(config: Config) -> KeyPath:
    """Returns the block that holds the batch. Speech synthesis has one of its own for that."""
    inner = (*_DATA, "dataloader_params")
    return inner if isinstance(config.get(inner), dict) else _DATA


def _uses_lhotse(config: Config) -> bool:
    return config.is_on((*_loader(config), "use_lhotse"))


def _batch_keys(config: Config) -> list[KeyPath]:
    """Returns the keys that rule the batch, the longest bucket's first."""
    loader, names = _loader(config), ["bucketing_batch_size", "batch_size"]
    if _uses_lhotse(config):
        in_tokens = config.is_on((*loader, "use_multimodal_sampling"))
        names = [
            "bucket_batch_size",
            "batch_tokens" if in_tokens else "batch_duration",
            "batch_size",
        ]
    key = config.first(*[(*loader, name) for name in names])
    if key and isinstance(buckets := config.get(key), list):
        return [(*key, index) for index in reversed(range(len(buckets)))]
    if key and _uses_lhotse(config):  # a batch ends at whichever limit it reaches first
        stated = [config.origin((*loader, name)) for name in names[1:]]
        return [limit for limit in stated if config.is_on(limit)] or [key]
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
    averages = settings.loop.averages_weights or config.is_on("exp_manager.ema.enable")
    is_manual = config.has(*[("model", name) for name in _MANUALLY_OPTIMIZED])
    batch_warnings = settings.batch_warnings if _loader(config) != _DATA else []
    return replace(
        settings,
        keys=keys,
        warnings=warnings,
        from_scratch=not config.is_on(*_PRETRAINED, "init_from_ptl_ckpt"),
        accumulates=settings.accumulates and not is_manual,
        batch_affects_results=_batch_affects_results(settings, batches),
        batch_warnings=[_REFUSES_ACCUMULATION] if is_manual else batch_warnings,
        other_batches=batches,
        loop=replace(settings.loop, averages_weights=averages),
        savings_without_keys=[],
    )


def _is_in_seconds(settings: Settings) -> bool:
    config = settings.keys.config
    return settings.keys.of("micro_batch") == config.origin((*_loader(config), "batch_duration"))


def _has_buckets(batches: Sequence[KeyPath]) -> bool:
    return len(batches) > 1 and isinstance(batches[0][-1], int)


def _uses_batch_norm(config: Config) -> bool:
    """Returns whether any module of the model has it, by name or by default."""
    keys = (key for key, _ in leaves(config.get("model")))
    modules = [("model", *key[:-1]) for key in keys if key[-1:] == ("_target_",)]
    return any(_has_batch_norm(config, module) for module in [("model", "encoder"), *modules])


def _has_batch_norm(config: Config, module: KeyPath) -> bool:
    target = str(config.get((*module, "_target_"), ""))
    if config.is_on((*module, "jasper")):
        target = "ConvASREncoder"
    for name, key in _NORM_KEYS.items():
        if name in target:  # as it is in ParallelConvASREncoder and ConformerEncoderAdapter
            return not key or "batch" in str(config.get((*module, key), "batch"))
    return "batch" in str(config.get((*module, "conv_norm_type")))


def _batch_affects_results(settings: Settings, batches: list[KeyPath]) -> str | None:
    config, least = settings.keys.config, settings.micro_batch
    if _uses_batch_norm(config):
        return BATCH_NORM_REASON
    if config.is_on(*_PRETRAINED) and not config.has("model.encoder"):
        return f"if the checkpoint is a Conformer, {BATCH_NORM_REASON}"
    if least and _has_buckets(batches) and any(config.number(key, 1) % least for key in batches):
        return "the buckets' sizes are rounded down"
    return settings.batch_affects_results


def _batch_sizes(setup: Setup, sizes: Sequence[int]) -> Sequence[int]:
    config, settings, own = setup.config, setup.settings, setup.settings.micro_batch
    if _has_buckets(settings.other_batches):
        return [size for size in sizes if own % size == 0 or size % own == 0]
    # A batch must still hold the longest clip, and both of its limits shrink by one factor.
    longest = config.number((*_loader(config), "max_duration"), 40)
    least = min(longest, own) if _is_in_seconds(settings) else 1
    limits = [config.count(key) or 1 for key in settings.other_batches]
    return [n for n in sizes if n >= least and all(limit * n % own == 0 for limit in limits)]


def _buckets(setup: Setup, values: Mapping[str, object]) -> Step | None:
    """`values` go by the names of the Lhotse data loader."""
    if not _uses_lhotse(setup.config):
        return None
    sizes = values.get("bucket_batch_size")
    # Lhotse would hold each bucket to these limits too.
    limits = dict.fromkeys(["batch_size", "batch_duration", "quadratic_duration"])
    count = len(sizes) if isinstance(sizes, list) else None
    stated = {**values, "use_bucketing": True, "num_buckets": count, **limits}
    changes: Changes = {(*_loader(setup.config), name): value for name, value in stated.items()}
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
    command="python train.py --config-path=FOLDER --config-name=NAME",
    detect=detect,
    read=read,
    doubts=partial(lightning.doubt_trainer, options=OPTIONS),
    batch=replace(lightning.DIALECT.batch, sizes=_batch_sizes, buckets=_buckets),
    trial_overrides=trial_overrides,
)

"""ms-swift: the Trainer's keys, with other defaults. Its own way to load and tune is not traced."""

from __future__ import annotations

from dataclasses import replace

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Keys, addable, existing
from gpufit.config.settings import Settings, usual_settings
from gpufit.core.doubts import Notes
from gpufit.core.errors import EstimateError
from gpufit.core.run import Run
from gpufit.dialects.common import trainer
from gpufit.dialects.dialect import BatchRules, Dialect, Setup

# The defaults are those of its trainers/arguments.py.
KEYS = {
    **trainer.KEYS,
    "model": existing("model", "model_id_or_path"),
    "micro_batch": addable("per_device_train_batch_size", default=1),
    "eval_batch": addable("per_device_eval_batch_size", default=1),
    "checkpointing": addable("gradient_checkpointing", default=True),
    "seq_len": existing("max_length"),
    "precision": existing("torch_dtype"),
}
USUAL_GLOBAL_BATCH = 16  # which it accumulates up to, unless told otherwise


def read(config: Config) -> Settings:
    keys = Keys.find(config, KEYS)
    settings = usual_settings(keys, None)
    if keys.of("accumulation") or settings.deferred or config.get("rlhf_type") == "grpo":
        return settings
    steps = -(-USUAL_GLOBAL_BATCH // settings.global_batch)
    return replace(settings, accumulation=steps, global_batch=settings.global_batch * steps)


def describe(setup: Setup, notes: Notes) -> Run:
    raise EstimateError(
        "the way in which ms-swift loads and tunes a model is not modelled",
        "For a verified answer with no GPU, run its command with --virtual.",
    )


def _one_gpu_changes(setup: Setup, world_size: int) -> Changes:
    """Without a key for it, the accumulation was that of so many GPUs."""
    changes = trainer.one_gpu_changes(setup, world_size)
    if not setup.keys.of("accumulation"):
        per_step = setup.settings.micro_batch * world_size
        changes[setup.keys.slot("accumulation")] = -(-USUAL_GLOBAL_BATCH // per_step) * world_size
    return changes


DIALECT = Dialect(
    name="swift",
    command="swift sft --config {config}",
    detect=lambda config: False,  # only its command shows it
    read=read,
    describe=describe,
    batch=BatchRules(one_gpu_changes=_one_gpu_changes),
    link=trainer.link,
    trial_overrides=trainer.trial_overrides,
)

"""The rules of the Transformers Trainer, on which TRL, axolotl and LLaMA-Factory are built."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Keys, Place, Table, addable, existing
from gpufit.config.settings import Settings, usual_settings
from gpufit.core.doubts import Notes
from gpufit.core.run import Dtype, Loop, Run, Task
from gpufit.dialects.common.optimizers import traced_optimizer
from gpufit.dialects.common.pretrained import card_of, pretrained_run, traced_attention
from gpufit.dialects.dialect import Setup
from gpufit.documents import KeyPath
from gpufit.models.card import ModelCard

KEYS = {
    "model": existing("model_name_or_path"),
    "micro_batch": addable("per_device_train_batch_size", default=8),
    "accumulation": Place(
        [
            "accelerator_config.gradient_accumulation_kwargs.num_steps",
            "gradient_accumulation_steps",
        ],
        new="gradient_accumulation_steps",
    ),
    "eval_batch": addable("per_device_eval_batch_size", default=8),
    "checkpointing": Place(
        ["activation_checkpointing", "gradient_checkpointing"],
        new="gradient_checkpointing",  # the one name that 4.x and 5.x both take
    ),
    "optimizer": addable("optim", default="adamw_torch_fused"),
    "attention": existing("attn_implementation"),
}
LOOP = Loop(
    zero_grad="after-step",
    outputs_until="backward",
    prefetches=True,
    upcasts_outputs=True,
    spares_embeddings=True,
)

# The model types that Liger patches (its transformers/monkey_patch.py). It skips any other.
_LIGER_PATCHES = """llama mistral ministral mixtral gemma gemma2 gemma3_text glm4 granite olmo2
olmo3 phi3 qwen2 qwen3 qwen3_moe smollm3 gpt_oss exaone4""".split()


def find_keys(config: Config, table: Table) -> Keys:
    flags = sorted(("bf16", "fp16"), key=lambda flag: not config.is_on(flag))
    return Keys.find(config, {**table, "precision": existing(*flags)})


def autocast(config: Config) -> Dtype | None:
    bf16, fp16 = config.flag("bf16"), config.flag("fp16")
    if bf16 and fp16:
        raise config.error("fp16", "bf16 and fp16 are both on", "Switch one of them off.")
    return "bf16" if bf16 else "fp16" if fp16 else None


def checkpoint_dtype(config: Config) -> Dtype | None:
    return config.card.dtype if config.card else None


def liger_applies(config: Config) -> bool:
    return bool(config.card and config.card.architecture in _LIGER_PATCHES)


def read(
    keys: Keys,
    *,
    weights: Dtype | None,
    autocast: Dtype | None,
    uses_adapters: bool,
    checkpointing: bool | None = None,
) -> Settings:
    config = keys.config
    mixed = f"amp-{autocast}" if autocast else "fp32"
    precision = f"pure-{weights}" if weights in ("bf16", "fp16") else mixed
    settings = usual_settings(keys, precision, checkpointing=checkpointing)
    warnings = [*settings.warnings]
    if not keys.of("micro_batch"):
        warnings.append(
            f"The file has no {keys.name('micro_batch')}, so the default of "
            f"{settings.micro_batch} applies. If it has another name there, pass "
            "--key micro_batch=NAME."
        )
    return replace(
        settings,
        warnings=warnings,
        batch_warnings=_batch_warnings(config),
        evaluates=config.is_on("eval_strategy", "evaluation_strategy", "do_eval", "eval_on_start"),
        weights=weights,
        autocast=autocast,
        uses_adapters=uses_adapters,
        loop=LOOP,
        # A value in the DeepSpeed config that is not "auto" must agree with the Trainer's.
        twins={
            keys.slot("micro_batch"): "deepspeed.train_micro_batch_size_per_gpu",
            keys.slot("accumulation"): "deepspeed.gradient_accumulation_steps",
            ("bf16",): "deepspeed.bf16.enabled",
            ("fp16",): "deepspeed.fp16.enabled",
        },
    )


def _batch_warnings(config: Config) -> list[str]:
    warnings = []
    if config.is_on("resume_from_checkpoint"):
        warnings.append("A resumed run may count steps by the batch size in its checkpoint.")
    if isinstance(unread := config.get("deepspeed"), str):
        warnings.append(f'{unread} was not found. Its batch settings must be "auto", or match.')
    return warnings


def describe(
    setup: Setup,
    notes: Notes,
    task: Task | None,
    attention: str | None,
    card: ModelCard | None = None,
) -> Run:
    config, settings = setup.config, setup.settings
    run = pretrained_run(setup, notes, task, card or card_of(config))
    if settings.weights == settings.autocast == "fp16" and not settings.uses_adapters:
        notes.doubt("Training fp16 weights under fp16 fails in the gradient scaler.", "adds")
    if settings.evaluates and not config.is_on("eval_accumulation_steps", "prediction_loss_only"):
        notes.assumptions.append(
            "Evaluation keeps only the loss. With compute_metrics, predictions pile up on the "
            "GPU unless eval_accumulation_steps is set."
        )
    optimizer = traced_optimizer(settings.optimizer, notes)
    return replace(
        run,
        weights=settings.weights or "fp32",
        autocast=settings.autocast,
        optimizer="sgd" if optimizer == "sgd-momentum" else optimizer,
        attention=traced_attention(config, attention, notes),
    )


def link(config: Config) -> KeyPath:
    return ("deepspeed",)


def trial_overrides(setup: Setup, output: Path) -> Changes:
    return {"output_dir": str(output), "save_strategy": "no", "report_to": "none"}

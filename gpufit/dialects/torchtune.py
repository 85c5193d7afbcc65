"""torchtune. Its bf16 is pure, it has no mixed precision, and its model is a builder's name."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Keys, addable, existing
from gpufit.config.settings import Settings, usual_settings
from gpufit.config.step import Step
from gpufit.core.doubts import Notes
from gpufit.core.run import Loop, Lora, Quantization, Run
from gpufit.dialects.common import preferences
from gpufit.dialects.common.native import hub_id, lora_targets, native_run
from gpufit.dialects.common.optimizers import is_32bit_adam, traced_optimizer
from gpufit.dialects.common.pretrained import card_of
from gpufit.dialects.common.repairs import bf16_repair
from gpufit.dialects.dialect import Dialect, Offer, Setup
from gpufit.dialects.options.torchtune import OPTIONS
from gpufit.documents import REMOVE

KEYS = {
    "model": existing("checkpointer.checkpoint_dir"),
    "micro_batch": existing("batch_size"),
    "accumulation": existing("gradient_accumulation_steps"),
    "eval_batch": existing("batch_size_val"),
    "seq_len": existing("tokenizer.max_seq_len", "dataset.max_seq_len"),
    "checkpointing": addable("enable_activation_checkpointing"),
    "precision": existing("dtype"),
    "optimizer": existing("optimizer._component_"),
}
_PRECISIONS = {"bf16": "pure-bf16", "fp32": "fp32"}
_ATTENTION_LAYERS = {"q_proj": "query", "k_proj": "key", "v_proj": "value"}


def detect(config: Config) -> bool:
    return config.has("model._component_", "checkpointer._component_", "tokenizer._component_")


def read(config: Config) -> Settings:
    keys = Keys.find(config, KEYS)
    settings = usual_settings(keys, _PRECISIONS.get(config.text("dtype") or "fp32"))
    if "model" not in config.hints.facts:
        model = _hub_id(config, settings.model or "")
        sources = [name for name in (settings.model, model) if name]
        settings = replace(settings, model=model, model_sources=sources)
    in_backward = config.flag("optimizer_in_bwd")
    return replace(
        settings,
        warnings=_header_warnings(config),
        accumulates=settings.accumulates and not in_backward,
        batch_warnings=["optimizer_in_bwd forbids accumulation."] if in_backward else [],
        eval_batch=settings.eval_batch or settings.micro_batch,
        evaluates=config.is_on("run_val_every_n_steps"),
        uses_adapters="lora" in _builder(config),
        loop=Loop(
            zero_grad="after-step",
            outputs_until="backward",
            clips=config.is_on("clip_grad_norm"),
            steps_in_backward=in_backward,
        ),
    )


def _hub_id(config: Config, checkpoint_dir: str) -> str | None:
    """The hub id is only in the header's download command, and in the folder's name."""
    folder = re.split(r"[/\\]", checkpoint_dir.rstrip("/\\"))[-1]
    downloads: list[str] = re.findall(r"tune download ([\w.-]+/[\w.-]+)", config.document.text)
    matching = [name for name in downloads if name.lower().endswith(f"/{folder.lower()}")]
    only = downloads if len(set(downloads)) == 1 else []
    return next(iter(matching + only), hub_id(folder) or None)


def _header_warnings(config: Config) -> list[str]:
    launch = re.search(r"tune run .*", config.document.text)
    many = re.search(r"--nproc[_-]per[_-]node[ =](\d{1,6})", launch[0] if launch else "")
    if not many or int(many[1]) < 2 or "world_size" in config.hints.facts:
        return []
    return [
        f"The header launches {many[1]} GPUs, but this is planned for one. "
        f"To keep the effective batch there, pass --set world_size={many[1]} once."
    ]


def _builder(config: Config) -> str:
    return (config.text("model._component_") or "").rpartition(".")[2]


def _is_quantized(config: Config) -> bool:
    return _builder(config).startswith("qlora") or config.is_on("model.quantize_base")


def describe(setup: Setup, notes: Notes) -> Run:
    config, settings = setup.config, setup.settings
    run = native_run(setup, "torchtune", card_of(config), notes)
    optimizer = traced_optimizer(settings.optimizer, notes)
    if optimizer == "adamw" and config.is_on("optimizer.fused"):
        optimizer = "adamw-fused"
    loss = config.text("loss._component_") or ""
    method = "dpo" if re.search("DPO|RSO", loss) else "sft"
    run = replace(
        run,
        weights="fp32" if settings.precision == "fp32" else "bf16",
        optimizer=optimizer,
        head="chunked" if re.search("Chunked|LinearCrossEntropy", loss) else "model",
        preference=preferences.of(method, settings.uses_adapters),
    )
    return _with_adapters(config, run) if settings.uses_adapters else run


def _with_adapters(config: Config, run: Run) -> Run:
    modules = config.names("model.lora_attn_modules")
    kinds = [_ATTENTION_LAYERS.get(name, "projection") for name in modules]
    if config.is_on("model.apply_lora_to_mlp"):
        kinds.append("mlp")
    if config.is_on("model.apply_lora_to_output"):
        kinds.append("head")
    rank, dropout = config.count("model.lora_rank") or 8, config.number("model.lora_dropout")
    return replace(
        run,
        lora=Lora(rank, lora_targets(kinds), dropout, run.weights),
        quantization=Quantization(4, run.weights, double=True) if _is_quantized(config) else None,
    )


def _precision(setup: Setup) -> Offer | None:
    has_bf16 = setup.config.hardware.is_ampere_or_later
    return Offer({"dtype": "bf16"}, reason="bf16 weights") if has_bf16 else None


def _chunked_loss(setup: Setup) -> Offer | None:
    loss = setup.config.text("loss._component_") or ""
    if not loss.endswith("nn.CrossEntropyLoss") or len(setup.config.get("loss")) > 1:
        return None
    chunked = "torchtune.modules.loss.CEWithChunkedOutputLoss"
    return Offer({"loss._component_": chunked}, reason="chunks the loss")


def _optimizer(setup: Setup) -> Offer | None:
    if not setup.settings.optimizer or not is_32bit_adam(setup.settings.optimizer):
        return None
    return Offer(
        {
            setup.keys.slot("optimizer"): "bitsandbytes.optim.AdamW8bit",
            "optimizer.fused": REMOVE,  # the sibling keys are the constructor's arguments
            "optimizer.foreach": REMOVE,
        }
    )


def _quantize(setup: Setup) -> Offer | None:
    if not setup.settings.uses_adapters or _is_quantized(setup.config):
        return None
    warning = "A 4-bit base needs the package torchao."
    return Offer({"model.quantize_base": True}, warnings=[warning])


def repairs(setup: Setup) -> list[Step]:
    if setup.settings.precision != "pure-bf16":
        return []
    return [bf16_repair(setup, {"dtype": "fp32"}, None)]


def trial_overrides(setup: Setup, output: Path) -> Changes:
    config = setup.config
    inputs = [(block, "checkpoint_dir") for block in config.data if block.endswith("checkpointer")]
    changes: Changes = {key: config.get(key) for key in inputs}
    if config.has("metric_logger._component_"):
        # It takes any other logger's arguments, and ignores them.
        changes["metric_logger._component_"] = "torchtune.training.metric_logging.DiskLogger"
        changes["metric_logger.log_dir"] = str(output)
    return changes


DIALECT = Dialect(
    name="torchtune",
    detect=detect,
    read=read,
    describe=describe,
    levers={
        "precision": _precision,
        "chunked-loss": _chunked_loss,
        "optimizer": _optimizer,
        "quantize": _quantize,
    },
    options=OPTIONS,
    repairs=repairs,
    trial_overrides=trial_overrides,
)

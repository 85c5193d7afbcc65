"""Ultralytics YOLO. It accumulates by itself, up to the nominal batch `nbs`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Keys, addable, existing
from gpufit.config.settings import BATCH_NORM_REASON, Settings, usual_settings
from gpufit.config.step import Step
from gpufit.dialects.common.repairs import bf16_repair
from gpufit.dialects.dialect import BatchRules, Dialect, Setup

# The defaults are those of its cfg/default.yaml.
KEYS = {
    "model": existing("model"),
    "micro_batch": addable("batch", default=16),
    "precision": existing("amp"),
    "optimizer": existing("optimizer"),
}
NOMINAL_BATCH = 64
WEIGHT_DECAY = 0.0005


def detect(config: Config) -> bool:
    is_yolo = str(config.get("model")).lower().endswith((".pt", ".yaml"))
    signs = config.has("imgsz") + config.has("batch") + is_yolo + config.has("lr0", "nbs")
    return signs > 1 and not config.has("batch_size", "batch-size")


def read(config: Config) -> Settings:
    keys = Keys.find(config, KEYS)
    stated = config.number(keys.of("micro_batch"))
    if stated == -1 or 0 < stated < 1:
        message = "Ultralytics sizes this batch to the GPU by itself"
        hint = "Leave it so, or write a number in its place."
        deferred = config.deferral(keys.of("micro_batch"), message, hint)
        without_batch = replace(keys, stated=keys.without("micro_batch").stated)
        settings = usual_settings(without_batch, _precision_of(config))
        settings = replace(settings, keys=keys, micro_batch=0, deferred=deferred)
    else:
        settings = usual_settings(keys, _precision_of(config))
    steps = _accumulation(config, settings.micro_batch) if settings.micro_batch else 0
    gpus = len(config.names("device"))
    shared = f"The file shares its batch among {gpus} GPUs, but this is planned for one."
    return replace(
        settings,
        warnings=[shared] if gpus > 1 else [],
        model_sources=[],
        accumulation=steps,
        global_batch=settings.micro_batch * steps,  # `batch` is already the total over all GPUs
        accumulates=True,
        batch_affects_results=BATCH_NORM_REASON,
    )


def _nominal_batch(config: Config) -> int:
    return config.count("nbs") or NOMINAL_BATCH


def _accumulation(config: Config, batch: int) -> int:
    return max(round(_nominal_batch(config) / batch), 1)


def _precision_of(config: Config) -> str:
    value = config.get("amp", True)
    if value in ("bf16", "fp16"):
        return f"amp-{value}"
    return "amp-fp16" if value != "fp32" and config.flag("amp", True) else "fp32"


def _batch_changes(setup: Setup, size: int) -> Changes:
    config, total = setup.config, setup.settings.global_batch
    if size * _accumulation(config, size) == total:
        return {}
    # The weight decay that it applies is scaled by the effective batch over `nbs`.
    decay = config.number("weight_decay", WEIGHT_DECAY) * total / _nominal_batch(config)
    return {"nbs": total, "weight_decay": float(f"{decay:.6g}")}


def _one_gpu_changes(setup: Setup, world_size: int) -> Changes:
    return {"device": 0} if len(setup.config.names("device")) > 1 else {}


def repairs(setup: Setup) -> list[Step]:
    return [bf16_repair(setup, {"amp": "fp16"})] if setup.settings.precision == "amp-bf16" else []


def trial_overrides(setup: Setup, output: Path) -> Changes:
    return {"project": str(output), "save": False, "plots": False}


DIALECT = Dialect(
    name="ultralytics",
    detect=detect,
    read=read,
    batch=BatchRules(changes=_batch_changes, one_gpu_changes=_one_gpu_changes),
    repairs=repairs,
    trial_overrides=trial_overrides,
)

"""axolotl. Its bf16 is the dtype of the weights, and it drops unknown keys without a word."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpufit.config.config import Changes, Config
from gpufit.config.keys import addable, existing
from gpufit.config.settings import Settings
from gpufit.config.step import Step
from gpufit.core.doubts import ACTIVATIONS, Notes
from gpufit.core.run import Dtype, Lora, Quantization, Run
from gpufit.dialects.common import preferences, trainer, trainer_levers
from gpufit.dialects.common.pretrained import card_of
from gpufit.dialects.dialect import BatchRules, Dialect, Offer, Setup
from gpufit.dialects.options.axolotl import OPTIONS

KEYS = {
    "model": existing("base_model"),
    "micro_batch": addable("micro_batch_size", default=1),
    "global_batch": existing("batch_size"),
    "accumulation": addable("gradient_accumulation_steps"),
    "eval_batch": addable("eval_batch_size"),
    "seq_len": addable("sequence_len", default=512),
    "layers": existing("overrides_of_model_config.num_hidden_layers"),
    "checkpointing": addable("gradient_checkpointing"),
    "optimizer": addable("optimizer", default="adamw_torch_fused"),
    "attention": addable("attn_implementation"),
}
_ATTENTION_FLAGS = {
    "flash_attention": "flash_attention_2",
    "sdp_attention": "sdpa",
    "eager_attention": "eager",
    "xformers_attention": "xformers",
    "flex_attention": "flex_attention",
}
_OWN_KEYS = ("micro_batch_size", "sequence_len", "datasets", "pretraining_dataset")
_NEW_LORA = {"lora_r": 16, "lora_alpha": 32, "lora_dropout": 0.05, "lora_target_linear": True}


def detect(config: Config) -> bool:
    own = sum(config.has(key) for key in _OWN_KEYS)
    return config.has("base_model") and (own > 1 or config.has("sequence_len", "adapter"))


def read(config: Config) -> Settings:
    keys = trainer.find_keys(config, KEYS)
    if config.get(keys.of("global_batch")) is None:
        keys = keys.without("global_batch")
    else:  # axolotl derives the accumulation, and refuses a file that has both
        keys = replace(keys, read_only=frozenset({"accumulation"}))
    settings = trainer.read(
        keys,
        weights=_weights(config),
        autocast=_autocast(config),
        uses_adapters=config.is_on("adapter"),
        checkpointing=config.is_on(keys.of("checkpointing") or "gradient_checkpointing"),
    )
    return replace(
        settings,
        batch_affects_results=preferences.KTO_REASON if _method(config) == "kto" else None,
        eval_batch=settings.eval_batch or settings.micro_batch,
        evaluates=config.number("val_set_size") > 0 or config.is_on("test_datasets"),
    )


def _autocast(config: Config) -> Dtype | None:
    if config.get("bf16", "auto") == "auto":
        return "fp16" if config.flag("fp16") else "bf16"
    return "bf16" if config.flag("bf16") else "fp16" if config.flag("fp16") else None


def _weights(config: Config) -> Dtype:
    if _autocast(config) == "bf16" or config.is_on("bfloat16"):
        return "bf16"
    return "fp16" if config.is_on("fp16", "float16", "load_in_8bit") else "fp32"


def _attention(config: Config) -> str | None:
    flagged = (name for flag, name in _ATTENTION_FLAGS.items() if config.is_on(flag))
    return config.text("attn_implementation") or next(flagged, None)


def _method(config: Config) -> str:
    return config.text("rl") or "sft"


def _fuses_loss(config: Config) -> bool:
    plugins = " ".join(config.names("plugins")).lower()
    return ("cut_cross_entropy" in plugins and config.flag("cut_cross_entropy", True)) or (
        "liger" in plugins and config.flag("liger_fused_linear_cross_entropy")
    )


def describe(setup: Setup, notes: Notes) -> Run:
    config, uses_adapters = setup.config, setup.settings.uses_adapters
    method, is_fused = _method(config), _fuses_loss(config)
    overrides = config.get("overrides_of_model_config")
    card = card_of(config).changed(**(overrides if isinstance(overrides, dict) else {}))
    run = trainer.describe(setup, notes, "causal-lm", _attention(config), card)
    if method not in ("sft", "dpo", "ipo", "kto", "orpo", "simpo"):
        notes.doubt(f"Generation (rl: {method}) is not modelled.", "either")
    if "offload" in str(config.get("gradient_checkpointing")):
        notes.doubt("Offloading (gradient_checkpointing) is not modelled.", "saves", ACTIVATIONS)
    if config.get("adapter") not in (None, "", "lora", "qlora"):
        notes.doubt(f"The adapter {config.get('adapter')} is not modelled.", "either")
    if method == "sft" and (is_fused or config.flag("chunked_cross_entropy")):
        run = replace(run, head="fused" if is_fused else "chunked")
    if config.is_on("sample_packing"):
        run = replace(run, packed=True, padded=False)
    # axolotl raises these to fp32, and lowers them again only in the other cases.
    wide = not (uses_adapters or is_fused) and run.attention != "flash"
    run = replace(run, fp32_embeddings=wide, preference=preferences.of(method, uses_adapters))
    return _with_adapters(config, run) if uses_adapters else run


def _with_adapters(config: Config, run: Run) -> Run:
    named = config.get("lora_target_modules")
    targets = named if isinstance(named, str) else config.names("lora_target_modules") or None
    lora = Lora(
        config.count("lora_r") or 8,
        "all-linear" if config.is_on("lora_target_linear") else targets,
        config.number("lora_dropout"),
        also_trained=config.names("lora_modules_to_save"),
    )
    if not config.is_on("load_in_4bit", "load_in_8bit"):
        return replace(run, lora=lora)
    stored = Quantization(4 if config.flag("load_in_4bit") else 8, run.weights, double=True)
    return replace(run, lora=lora, quantization=stored)


def _batch_sizes(setup: Setup, sizes: Sequence[int]) -> Sequence[int]:
    generated = setup.config.count("trl.generation_batch_size") or 0
    own = setup.settings.micro_batch
    least = 2 if _method(setup.config) == "kto" else 1
    return [size for size in sizes if size == own or (size >= least and generated % size == 0)]


def _eval_sizes(setup: Setup, sizes: Sequence[int]) -> Sequence[int]:
    """The other methods evaluate in groups, which fix the batch."""
    return sizes if _method(setup.config) in ("sft", "dpo", "ipo", "orpo", "simpo") else []


def _precision(setup: Setup) -> Offer | None:
    """Either flag makes the weights 16-bit, and fp16 weights cannot be trained."""
    if setup.config.hardware.half_dtype == "fp16" and not setup.settings.uses_adapters:
        return None
    return trainer_levers.mixed_precision(setup)


def _chunked_loss(setup: Setup) -> Offer | None:
    config = setup.config
    is_taken = config.is_on("chunked_cross_entropy", "cut_cross_entropy", "liger_cross_entropy")
    if is_taken or _fuses_loss(config) or _method(config) != "sft":
        return None
    can_cost = trainer_levers.loss_can_cost(setup)
    return Offer({"chunked_cross_entropy": True}, reason="chunks the loss", can_cost=can_cost)


def _lora(setup: Setup) -> Offer:
    values: Changes = {key: setup.config.get(key, usual) for key, usual in _NEW_LORA.items()}
    return Offer({"adapter": "lora", **values})


def _quantize(setup: Setup) -> Offer | None:
    if setup.config.get("adapter") != "lora" or setup.config.flag("load_in_4bit"):
        return None
    changes: Changes = {"adapter": "qlora", "load_in_4bit": True}
    if setup.config.flag("load_in_8bit"):
        changes["load_in_8bit"] = False
    return Offer(changes)


def _seq_len(setup: Setup, length: int) -> Offer:
    offer = Offer({setup.keys.slot("seq_len"): length})
    if setup.config.get("excess_length_strategy", "drop") != "drop":
        return offer
    warning = f"axolotl drops samples over {length} tokens (see excess_length_strategy)."
    return replace(offer, warnings=[warning])


def repairs(setup: Setup) -> list[Step]:
    without_flash: Changes = {"flash_attention": False, "sdp_attention": True}
    if setup.config.text("attn_implementation"):
        without_flash = {"attn_implementation": "sdpa"}
    return trainer_levers.repairs(setup, _attention(setup.config), _without_bf16, without_flash)


def _without_bf16(setup: Setup) -> tuple[Changes, str]:
    changes, warning = trainer_levers.without_bf16(setup)
    if setup.config.is_on("bfloat16"):
        changes["bfloat16"] = False
    if not setup.settings.uses_adapters:
        changes.pop("fp16", None)
        warning = "axolotl cannot train all weights in fp16, so they are now in fp32."
    return changes, warning


def trial_overrides(setup: Setup, output: Path) -> Changes:
    """A project's name is enough to switch its tracker on. `report_to` is not read."""
    names = """wandb_project mlflow_experiment_name comet_project_name trackio_project_name
    swanlab_project hub_model_id push_dataset_to_hub""".split()
    return {**dict.fromkeys(names), "output_dir": str(output)}


DIALECT = Dialect(
    name="axolotl",
    detect=detect,
    read=read,
    describe=describe,
    levers={
        **trainer_levers.LEVERS,
        "precision": _precision,
        "chunked-loss": _chunked_loss,
        "lora": _lora,
        "quantize": _quantize,
        "seq-len": _seq_len,
    },
    batch=BatchRules(sizes=_batch_sizes, eval_sizes=_eval_sizes),
    options=OPTIONS,
    repairs=repairs,
    link=trainer.link,
    trial_overrides=trial_overrides,
)

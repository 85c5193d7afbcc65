"""Hugging Face Transformers: a flat file of TrainingArguments and the script's own keys."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Keys, existing
from gpufit.config.settings import Settings
from gpufit.config.step import Step
from gpufit.core.doubts import Notes
from gpufit.core.run import DTYPE_NAMES, Dtype, Loop, Lora, Quantization, Run, Task
from gpufit.core.versions import older_than
from gpufit.dialects.common import trainer, trainer_levers
from gpufit.dialects.common.pretrained import card_of
from gpufit.dialects.dialect import Dialect, Setup
from gpufit.dialects.options.transformers import OPTIONS

_MODEL_KEYS = "model_name_or_path model_name model_id pretrained_model model_path"
_LENGTH_KEYS = """block_size max_seq_length max_source_length model_max_length max_length
max_seq_len seq_length"""
KEYS = {
    **trainer.KEYS,
    "model": existing(*_MODEL_KEYS.split()),
    "seq_len": existing(*_LENGTH_KEYS.split()),
    "target_len": existing("max_target_length"),
    "image_size": existing("image_size"),
    "dtype": existing("dtype", "torch_dtype"),
    "lora_rank": existing("lora_r", "lora_rank"),
}
_TASK_BY_KEY: dict[str, Task] = {
    "max_source_length": "seq2seq",
    "max_target_length": "seq2seq",
    "mlm_probability": "masked-lm",
    "task_name": "sequence-classification",
    "num_labels": "sequence-classification",
}
# Scripts with a loop of their own borrow the Trainer's names, but not its keys or defaults.
_NO_TRAINER_KEYS = ("with_tracking", "checkpointing_steps", "max_train_steps", "num_warmup_steps")
_LORA_SWITCHES = ("use_peft", "use_lora", "lora_enable", "lora")
_FLASH_SWITCHES = ("use_flash_attention_2", "use_flash_attn")
_CONTRASTIVE = ("simcse", "contrastive", "negatives", "infonce")


def detect(config: Config) -> bool:
    if config.has(*_NO_TRAINER_KEYS):
        return False
    if config.has("per_device_train_batch_size"):
        return True
    # A file that leaves the batch at its default, and has no batch key of another kind.
    batches = [key for key in config.data if "batch" in key and not key.startswith("per_device")]
    return not batches and config.has("output_dir") and config.has("model_name_or_path")


def read(config: Config) -> Settings:
    keys = trainer.find_keys(config, KEYS)
    lora_switch = config.first(*_LORA_SWITCHES) or keys.of("lora_rank")
    settings = trainer.read(
        keys,
        weights=weights(keys, default_dtype()),
        autocast=trainer.autocast(config),
        uses_adapters=bool(lora_switch and config.is_on(lora_switch)),
    )
    key = next((key for key in config.data if any(word in key for word in _CONTRASTIVE)), None)
    reason = key and f"{key} suggests a loss that compares the samples of a batch"
    # The example scripts hold these two to the tokenizer's limit.
    is_held = keys.of("seq_len") in (("block_size",), ("max_seq_length",))
    return replace(settings, lowers_length=is_held, batch_affects_results=reason, loop=loop(config))


def default_dtype() -> str:
    return "fp32" if older_than("transformers", 5) else "auto"


def weights(keys: Keys, default: str) -> Dtype | None:
    config, key = keys.config, keys.of("dtype")
    name = (config.text(key) or config.hints.facts.get("dtype") or default).removeprefix("torch.")
    if name == "auto" or config.is_deferred(key):
        return trainer.checkpoint_dtype(config)
    if name not in DTYPE_NAMES:
        raise config.wrong(key or "dtype", "a dtype such as bfloat16")
    return DTYPE_NAMES[name]


def loop(config: Config) -> Loop:
    return replace(trainer.LOOP, use_cache=config.flag("use_cache", older_than("transformers", 5)))


def attention(setup: Setup) -> str | None:
    stated = setup.config.text(setup.keys.of("attention"))
    return stated or ("flash" if setup.config.is_on(*_FLASH_SWITCHES) else None)


def describe(setup: Setup, notes: Notes) -> Run:
    config, settings = setup.config, setup.settings
    run = trainer.describe(setup, notes, _task(config), attention(setup))
    if not setup.keys.of("dtype") and "dtype" not in config.hints.facts:
        notes.assumptions.append(
            f"The script loads the weights in {settings.weights}, as the installed Transformers "
            "does by default (--set dtype=DTYPE)."
        )
    if settings.uses_adapters and not config.has("lora_target_modules"):
        notes.assumptions.append("The script puts LoRA on every linear layer.")
    fused = config.flag("use_liger_kernel") and trainer.liger_applies(config)
    return replace(
        run,
        lora=lora(setup, "all-linear"),
        quantization=quantization(setup, upcasts=True),
        head="fused" if fused and run.task == "causal-lm" else "model",
    )


def _task(config: Config) -> Task | None:
    """A key such as mlm_probability may also come with a model of another kind."""
    published = card_of(config).task
    for key, task in _TASK_BY_KEY.items():
        if config.is_on(key) and task in (published, "sequence-classification"):
            return task
    return None


def lora(setup: Setup, default_targets: str | None) -> Lora | None:
    config = setup.config
    if not setup.settings.uses_adapters:
        return None
    targets = config.names("lora_target_modules")
    return Lora(
        setup.keys.count("lora_rank") or 16,
        "all-linear" if targets == ("all-linear",) else targets or default_targets,
        config.number("lora_dropout", 0.05),
        also_trained=config.names("lora_modules_to_save"),
    )


def quantization(setup: Setup, upcasts: bool) -> Quantization | None:
    config, settings = setup.config, setup.settings
    if not settings.uses_adapters or not config.is_on("load_in_4bit", "load_in_8bit"):
        return None
    return Quantization(
        4 if config.flag("load_in_4bit") else 8,
        settings.weights or "fp32",
        double=config.is_on("use_bnb_nested_quant", "bnb_4bit_use_double_quant"),
        upcasts=upcasts,
    )


def repairs(setup: Setup) -> list[Step]:
    config, key = setup.config, setup.keys.of("attention")
    without_flash: Changes = {name: False for name in _FLASH_SWITCHES if config.is_on(name)}
    if config.text(key):
        without_flash[key] = "sdpa"
    return trainer_levers.repairs(setup, attention(setup), _without_bf16, without_flash)


def _without_bf16(setup: Setup) -> tuple[Changes, str]:
    """The gradient scaler needs the trained weights in fp32."""
    settings, (changes, warning) = setup.settings, trainer_levers.without_bf16(setup)
    if settings.weights == "fp32":
        return changes, warning
    if slot := setup.keys.slot("dtype"):
        half = settings.uses_adapters and "fp16" in changes
        return {**changes, slot: "float16" if half else "float32"}, warning
    if settings.weights is None:
        return changes, f"{warning} The script must load the weights in float32."
    changes.pop("fp16", None)
    return changes, (
        f"The file cannot stop the weights loading in {settings.weights}. Load them in float32 in "
        "your script, and pass --set dtype=fp32."
    )


DIALECT = Dialect(
    name="transformers",
    detect=detect,
    read=read,
    describe=describe,
    levers={
        **trainer_levers.LEVERS,
        "chunked-loss": partial(trainer_levers.liger, key="use_liger_kernel"),
    },
    options=OPTIONS,
    repairs=repairs,
    link=trainer.link,
    trial_overrides=trainer.trial_overrides,
)

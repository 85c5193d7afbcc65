"""TRL: the Transformers keys with other defaults, for SFT, DPO, KTO and GRPO."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Place, existing
from gpufit.config.settings import Settings
from gpufit.core.doubts import Notes
from gpufit.core.run import Run
from gpufit.core.versions import installed, older_than
from gpufit.dialects import transformers
from gpufit.dialects.common import preferences, trainer, trainer_levers
from gpufit.dialects.dialect import BatchRules, Offer, Setup
from gpufit.dialects.options.trl import OPTIONS

KEYS = {
    **transformers.KEYS,
    "model": existing("model_name_or_path"),
    "lora_rank": existing("lora_r"),
}
_OWN_KEYS = """dataset_mixture dataset_mixer datasets use_peft packing beta num_generations
dataset_text_field dataset_num_proc dataset_train_split dataset_config max_prompt_length
assistant_only_loss completion_only_loss desirable_weight undesirable_weight""".split()
# With any of these, `dataset_name` belongs to one of Transformers' own example scripts.
_SCRIPT_KEYS = """do_train block_size dataset_config_name max_source_length mlm_probability
task_name image_column_name""".split()
# Renamed keys: the release that stopped reading each, and what applies from then on.
_DROPPED = {
    "torch_dtype": ((0, 27), "dtype", "float32"),
    "max_seq_length": ((0, 20), "max_length", "1024"),
}


def detect(config: Config) -> bool:
    if not config.has("model_name_or_path") or not transformers.detect(config):
        return False
    return config.has(*_OWN_KEYS) or (config.has("dataset_name") and not config.has(*_SCRIPT_KEYS))


def _method(config: Config) -> str:
    """The file does not name its trainer, but its keys give it away."""
    if config.has("num_generations", "max_completion_length", "reward_funcs"):
        return "grpo"
    names = str([config.get(key) for key in ("loss_type", "dataset_name", "output_dir")])
    if config.has("desirable_weight", "undesirable_weight") or "kto" in names.lower():
        return "kto"
    return "dpo" if config.has("beta", "max_prompt_length") or "dpo" in names.lower() else "sft"


def read(config: Config) -> Settings:
    keys = trainer.find_keys(config, {**KEYS, "seq_len": _length_place(config)})
    default_dtype = transformers.default_dtype() if older_than("trl", 0, 27) else "fp32"
    is_stale = _is_dropped(config, "torch_dtype")
    bf16_by_default = config.get("bf16") is None and not older_than("trl", 0, 19)
    settings = trainer.read(
        keys,
        weights="fp32" if is_stale else transformers.weights(keys, default_dtype),
        autocast=trainer.autocast(config) or ("bf16" if bf16_by_default else None),
        uses_adapters=config.flag("use_peft"),
        checkpointing=config.flag(keys.of("checkpointing"), not older_than("trl", 0, 22)),
    )
    return replace(
        settings,
        warnings=[*settings.warnings, *_warnings(config, settings)],
        batch_affects_results=preferences.KTO_REASON if _uses_kl(config) else None,
        loop=transformers.loop(config),
    )


def _length_place(config: Config) -> Place:
    """A length of null switches truncation off, so the default is only for a missing key."""
    if _method(config) == "grpo":
        place = existing("max_completion_length", default=512)
    else:
        new = None if older_than("trl", 0, 16) else "max_length"
        place = Place(["max_length", "max_seq_length"], new, default=1024)
    return replace(place, default=None) if config.has(*place.spellings) else place


def _is_dropped(config: Config, key: str) -> bool:
    release, new, _ = _DROPPED[key]
    is_gone = installed("trl") and not older_than("trl", *release)
    return bool(is_gone) and config.is_on(key) and not config.has(new)


def _warnings(config: Config, settings: Settings) -> list[str]:
    warnings = []
    if not settings.keys.of("checkpointing") and settings.checkpointing:
        warnings.append(
            "Checkpointing is taken to be on, as TRL has it by default. If your script does "
            "not use TRL, pass --dialect transformers."
        )
    generated = config.count("generation_batch_size") or settings.global_batch
    if generated % _group(config) and not config.has("steps_per_generation"):
        warnings.append(
            f"num_generations does not divide the effective batch of {generated}, so TRL will "
            "refuse this. If the file is for several GPUs, pass --set world_size=N."
        )
    return warnings + [
        f"TRL {installed('trl')} no longer reads {key}: it either refuses the file or uses "
        f"{instead}. Rename the key to {new}."
        for key, (_, new, instead) in _DROPPED.items()
        if _is_dropped(config, key)
    ]


def _uses_kl(config: Config) -> bool:
    return _method(config) == "kto" and config.get("loss_type") != "apo_zero_unpaired"


def _group(config: Config) -> int:
    return (config.count("num_generations") or 8) if _method(config) == "grpo" else 1


def _eval_group(config: Config) -> int:
    return config.count("num_generations_eval") or _group(config)


def _fuses_loss(config: Config) -> bool:
    is_sft = _method(config) == "sft"
    if is_sft and config.is_on("label_smoothing_factor"):
        return False
    if config.flag("use_liger_kernel") and trainer.liger_applies(config) and is_sft:
        return True
    by_default = installed("trl") and not older_than("trl", *((1, 6) if is_sft else (1, 20)))
    return config.get("loss_type") == "chunked_nll" or bool(by_default)


def describe(setup: Setup, notes: Notes) -> Run:
    config, settings, method = setup.config, setup.settings, _method(setup.config)
    run = trainer.describe(setup, notes, "causal-lm", transformers.attention(setup))
    notes.assumptions.append(
        f"The trainer is TRL's {method.upper()}, with the defaults of "
        + (f"release {installed('trl')}." if installed("trl") else "recent releases.")
    )
    if not installed("trl") and not _fuses_loss(config):
        notes.assumptions.append("TRL is not installed here, so its loss is taken as unchunked.")
    if method == "grpo" and run.seq_len:
        notes.doubt("Generation (num_generations) is not modelled.", "either")
        run = replace(run, seq_len=run.seq_len + int(config.number("max_prompt_length", 512)))
    if _is_dropped(config, "max_seq_length") and run.seq_len:
        run = replace(run, seq_len=max(run.seq_len, 1024))
    lora = transformers.lora(setup, None)
    quantization = transformers.quantization(setup, upcasts=older_than("trl", 0, 26))
    if lora and quantization and settings.autocast == "bf16":
        lora = replace(lora, dtype="bf16")
    needs_reference = method != "grpo" or config.number("beta") > 0
    has_reference = needs_reference and not config.flag("precompute_ref_log_probs")
    packed = config.is_on("packing", "padding_free")
    return replace(
        run,
        lora=lora,
        quantization=quantization,
        head="fused" if _fuses_loss(config) else "model",
        preference=preferences.of(method, settings.uses_adapters, has_reference),
        packed=packed,
        padded=False if packed else None,
    )


def _batch_sizes(setup: Setup, sizes: Sequence[int]) -> Sequence[int]:
    config, own = setup.config, setup.settings.micro_batch
    generated = config.count("generation_batch_size") or own * (
        config.count("steps_per_generation") or setup.settings.accumulation
    )
    step = _group(config) if older_than("trl", 0, 17) else 1
    least = 2 if _uses_kl(config) else 1
    return [n for n in sizes if n == own or (generated % n == n % step == 0 and n >= least)]


def _eval_sizes(setup: Setup, sizes: Sequence[int]) -> Sequence[int]:
    own, group = setup.settings.eval_batch, _eval_group(setup.config)
    least = 2 if _uses_kl(setup.config) else 1
    return [size for size in sizes if size == own or (size % group == 0 and size >= least)]


def _batch_changes(setup: Setup, size: int) -> Changes:
    steps = setup.config.count("steps_per_generation")
    return {"steps_per_generation": steps * setup.settings.micro_batch // size} if steps else {}


def _one_gpu_changes(setup: Setup, world_size: int) -> Changes:
    config, settings = setup.config, setup.settings
    changes: Changes = {}
    if steps := config.count("steps_per_generation"):
        changes["steps_per_generation"] = steps * world_size
    if settings.evaluates and settings.eval_batch and settings.eval_batch % _eval_group(config):
        changes[setup.keys.slot("eval_batch")] = _eval_group(config)
    return changes


def _chunked_loss(setup: Setup) -> Offer | None:
    config = setup.config
    if _fuses_loss(config) or _method(config) != "sft" or config.is_on("label_smoothing_factor"):
        return None
    is_plain_loss = config.get("loss_type", "nll") == "nll"
    if installed("trl") and not older_than("trl", 1, 4) and is_plain_loss:
        return Offer({"loss_type": "chunked_nll"}, can_cost=trainer_levers.loss_can_cost(setup))
    return trainer_levers.liger(setup, "use_liger_kernel")


def _lora(setup: Setup) -> Offer:
    targets = setup.config.get("lora_target_modules", "all-linear")
    return Offer({"use_peft": True, "lora_target_modules": targets})


def _quantize(setup: Setup) -> Offer | None:
    if not setup.settings.uses_adapters or setup.config.flag("load_in_4bit"):
        return None
    if setup.config.flag("load_in_8bit"):
        return Offer({"load_in_4bit": True, "load_in_8bit": False})
    return Offer({"load_in_4bit": True})


def _seq_len(setup: Setup, length: int) -> Offer:
    """The prompt's limit shrinks in proportion, or no room would be left for an answer."""
    changes: Changes = {setup.keys.slot("seq_len"): length}
    prompt, full = setup.config.count("max_prompt_length"), setup.settings.seq_len
    if prompt and full and _method(setup.config) != "grpo":
        changes["max_prompt_length"] = max(prompt * length // full, 1)
    return Offer(changes)


DIALECT = replace(
    transformers.DIALECT,
    name="trl",
    detect=detect,
    read=read,
    describe=describe,
    levers={
        **trainer_levers.LEVERS,
        "chunked-loss": _chunked_loss,
        "lora": _lora,
        "quantize": _quantize,
        "seq-len": _seq_len,
    },
    batch=BatchRules(
        sizes=_batch_sizes,
        eval_sizes=_eval_sizes,
        changes=_batch_changes,
        one_gpu_changes=_one_gpu_changes,
    ),
    options=OPTIONS,
)

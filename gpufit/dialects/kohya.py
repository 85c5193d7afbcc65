"""kohya's sd-scripts. Table names mean nothing, and a dataset file's batch overrides the main's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Keys, Place
from gpufit.config.settings import Settings, usual_settings
from gpufit.config.step import Step
from gpufit.core.doubts import Notes
from gpufit.dialects.common.optimizers import is_32bit_adamw
from gpufit.dialects.common.repairs import bf16_repair
from gpufit.dialects.common.script_keys import doubt_placed_options
from gpufit.dialects.dialect import BatchRules, Dialect, Offer, Setup
from gpufit.dialects.options.kohya import OPTIONS
from gpufit.documents import REMOVE, KeyPath

NAMES = {
    "model": "pretrained_model_name_or_path",
    "micro_batch": "train_batch_size",
    "accumulation": "gradient_accumulation_steps",
    "checkpointing": "gradient_checkpointing",
    "precision": "mixed_precision",
    "optimizer": "optimizer_type",
}
_OWN_KEYS = """network_module network_dim network_alpha network_args network_weights LoRA_type
network_train_unet_only save_model_as save_precision caption_extension caption_extention
shuffle_caption keep_tokens enable_bucket bucket_reso_steps bucket_no_upscale min_bucket_reso
max_bucket_reso dataset_config reg_data_dir in_json dataset_repeats cache_latents_to_disk
cache_text_encoder_outputs cache_text_encoder_outputs_to_disk full_fp16 full_bf16 no_half_vae
fused_backward_pass fused_optimizer_groups blockwise_fused_optimizers blocks_to_swap fp8_base
mem_eff_attn v_parameterization learning_rate_te learning_rate_te1 learning_rate_te2 t5xxl
use_lion_optimizer max_data_loader_n_workers persistent_data_loader_workers""".split()
# Any script might have one of these. Several, beside kohya's name for the model, are a sign.
_USUAL_KEYS = """train_data_dir output_name max_train_epochs optimizer_type optimizer_args xformers
sdpa save_every_n_epochs save_every_n_steps clip_skip min_snr_gamma unet_lr log_with""".split()
# The example scripts of diffusers share many of kohya's names, but kohya has none of these.
_DIFFUSERS_KEYS = """instance_data_dir instance_prompt dataset_name num_train_epochs report_to
checkpointing_steps dataloader_num_workers enable_xformers_memory_efficient_attention""".split()
# Each steps the optimizer in every backward pass, whatever the accumulation is.
_STEPS_IN_BACKWARD = ("fused_backward_pass", "fused_optimizer_groups", "blockwise_fused_optimizers")
_OPTIMIZER_FLAGS = {"use_8bit_adam": "AdamW8bit", "use_lion_optimizer": "Lion"}
_NOT_SDXL = ("v2", "ae", "t5xxl", "clip_g", "gemma2", "qwen3", "byt5")
_UNEVEN = "a dataset with no batch_size stays at 1, so its effective batch changes"


def _flattened(config: Config) -> dict[str, KeyPath]:
    """Returns each option's key. The scripts dissolve one level of tables, and the last wins."""
    found: dict[str, KeyPath] = {}
    for name, value in config.stated.items():
        inner = {key: (name, key) for key in value} if isinstance(value, dict) else {name: (name,)}
        found |= inner
    return found | {str(key[-1]): key for key in config.edits if key[-1] in NAMES.values()}


def _is_on(config: Config, name: str) -> bool:
    key = _flattened(config).get(name)
    return key is not None and config.is_on(key)


def _is_dataset_file(data: object) -> bool:
    datasets = data.get("datasets") if isinstance(data, dict) else None
    return isinstance(datasets, list) and any(
        isinstance(dataset, dict) and "subsets" in dataset for dataset in datasets
    )


def detect(config: Config) -> bool:
    if _is_dataset_file(config.data):
        return True
    names = set(_flattened(config))
    if names.isdisjoint([NAMES["micro_batch"], NAMES["model"]]):
        return False
    if names.intersection(_OWN_KEYS):
        return True
    has_several = NAMES["model"] in names and len(names.intersection(_USUAL_KEYS)) > 1
    return (has_several or "cache_latents" in names) and names.isdisjoint(_DIFFUSERS_KEYS)


def link(config: Config) -> KeyPath | None:
    return _flattened(config).get("dataset_config")


def _dataset_keys(config: Config) -> list[KeyPath | None]:
    """Returns the key that decides each dataset's batch. With none, its batch is 1."""
    root = () if _is_dataset_file(config.data) else link(config)
    main = [key] if (key := _flattened(config).get("train_batch_size")) else []
    if root is None or not _is_dataset_file(config.get(root)):
        return [*main]
    general = (*root, "general", "batch_size")
    return [
        config.first((*root, "datasets", index, "batch_size"), general, *main)
        for index in range(len(config.get((*root, "datasets"))))
    ]


def _batch_keys(config: Config) -> list[KeyPath]:
    """Returns each of those keys once, the largest batch first."""
    keys = filter(None, dict.fromkeys(_dataset_keys(config)))
    return sorted(keys, key=lambda key: -config.number(key))


def read(config: Config) -> Settings:
    flat, batches = _flattened(config), _batch_keys(config)
    is_main = not _is_dataset_file(config.data)
    if not is_main and not batches:
        message = "this dataset file sets no batch size"
        raise config.error(None, message, "Pass the main training config instead.")
    block = flat.get("train_batch_size", ("",))[:-1]  # new keys go beside the batch
    table = {
        setting: Place([flat[name]] if name in flat else [], (*block, name) if is_main else None)
        for setting, name in NAMES.items()
    }
    table["micro_batch"] = replace(table["micro_batch"], spellings=batches[:1], default=1)
    keys = Keys.find(config, table)
    settings = usual_settings(keys, _precision_of(keys) if is_main else None)
    steps_in_backward = any(_is_on(config, name) for name in _STEPS_IN_BACKWARD)
    by_flag = (optimizer for name, optimizer in _OPTIMIZER_FLAGS.items() if _is_on(config, name))
    is_uneven = batches and None in _dataset_keys(config)
    return replace(
        settings,
        model_sources=[],
        optimizer=next(by_flag, settings.optimizer),
        accumulates=settings.accumulates and not steps_in_backward,
        batch_affects_results=_UNEVEN if is_uneven else None,
        batch_warnings=_batch_warnings(config),
        other_batches=batches,
    )


def _precision_of(keys: Keys) -> str:
    mode = keys.config.get(keys.of("precision"))
    if mode not in ("fp16", "bf16"):
        return "fp32"
    return f"{'pure' if _is_on(keys.config, f'full_{mode}') else 'amp'}-{mode}"


def _batch_warnings(config: Config) -> list[str]:
    if _is_dataset_file(config.data):
        return ["Pass the main config instead, and its accumulation rises to match."]
    unread = config.get(link(config))
    if unread and isinstance(unread, str):
        return [f"{unread} was not found. A batch_size in it would override this file's."]
    return []


def _batch_sizes(setup: Setup, sizes: Sequence[int]) -> Sequence[int]:
    """Every dataset shares one accumulation, so each batch must shrink by the same factor."""
    settings = setup.settings
    if not settings.accumulates:
        return sizes
    batches = [setup.config.count(key) or 1 for key in settings.other_batches]
    return [n for n in sizes if all(batch * n % settings.micro_batch == 0 for batch in batches)]


def _to_half(setup: Setup) -> Changes:
    """SDXL's VAE overflows fp16, and a file does not show whether its checkpoint is SDXL."""
    config, slot = setup.config, setup.keys.slot("precision")
    changes: Changes = {slot: config.hardware.half_dtype}
    may_be_sdxl = not any(_is_on(config, name) for name in _NOT_SDXL)
    if slot and config.hardware.half_dtype == "fp16" and may_be_sdxl:
        changes[_flattened(config).get("no_half_vae", (*slot[:-1], "no_half_vae"))] = True
    return changes


def _optimizer(setup: Setup) -> Offer | None:
    if "optimizer" in _flattened(setup.config) or not is_32bit_adamw(setup.settings.optimizer):
        return None
    return Offer({setup.keys.slot("optimizer"): "AdamW8bit"})


def repairs(setup: Setup) -> list[Step]:
    if "bf16" not in (setup.settings.precision or ""):
        return []
    changes = _to_half(setup)
    if _is_on(setup.config, "full_bf16"):
        changes[_flattened(setup.config)["full_bf16"]] = False
    return [bf16_repair(setup, changes)]


def trial_overrides(setup: Setup, output: Path) -> Changes:
    """These are removed, since the scripts take even an empty name for a name."""
    unwanted = """huggingface_repo_id save_state_to_huggingface resume resume_from_huggingface
    log_with wandb_api_key""".split()
    keys = _flattened(setup.config)
    return {keys[name]: REMOVE for name in unwanted if name in keys}


def doubts(setup: Setup, notes: Notes) -> None:
    """The scripts ignore a key that is none of their flags, so no such key is a doubt."""
    doubt_placed_options(setup.config, notes, OPTIONS, _flattened(setup.config).get)


DIALECT = Dialect(
    name="kohya",
    command="accelerate launch train_network.py --config_file {config}",
    detect=detect,
    read=read,
    doubts=doubts,
    levers={"precision": lambda setup: Offer(_to_half(setup)), "optimizer": _optimizer},
    batch=BatchRules(sizes=_batch_sizes),
    repairs=repairs,
    link=link,
    trial_overrides=trial_overrides,
)

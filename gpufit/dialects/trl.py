"""TRL: the Transformers keys with other defaults, for SFT, DPO, KTO and GRPO."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpufit.config.dialect import Capability, Changes
from gpufit.config.source import Source
from gpufit.config.step import Notes, Step
from gpufit.core.run import Dtype, Run
from gpufit.core.versions import installed, older_than
from gpufit.dialects.common import preferences
from gpufit.dialects.common.steps import to_4bit_base, to_lora
from gpufit.dialects.common.trainer import Trainer
from gpufit.dialects.transformers import Transformers
from gpufit.documents import KeyPath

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


class Trl(Transformers):
    name = "trl"
    keys = {**Transformers.keys, "model": ["model_name_or_path"], "lora_rank": ["lora_r"]}
    unmodelled = {
        **Trainer.unmodelled,
        "num_generations": "Generation",
        "use_vllm": "vLLM",
        "teacher_model_name_or_path": "The teacher model",
        "reward_model_path": "The reward model",
        "center_rewards_coefficient": "Reward modelling",
    }

    @classmethod
    def recognises(cls, source: Source) -> bool:
        if not source.has("model_name_or_path") or not Transformers.recognises(source):
            return False
        return source.has(*_OWN_KEYS) or (
            source.has("dataset_name") and not source.has(*_SCRIPT_KEYS)
        )

    @property
    def method(self) -> str:
        """The file does not name its trainer, but its keys give it away."""
        source = self.source
        if source.has("num_generations", "max_completion_length", "reward_funcs"):
            return "grpo"
        names = str([source.get(key) for key in ("loss_type", "dataset_name", "output_dir")])
        if source.has("desirable_weight", "undesirable_weight") or "kto" in names.lower():
            return "kto"
        return "dpo" if source.has("beta", "max_prompt_length") or "dpo" in names.lower() else "sft"

    def find(self, setting: str) -> KeyPath | None:
        if setting != "seq_len":
            return super().find(setting)
        if self.method == "grpo":
            return self.source.first("max_completion_length")
        return self.source.first("max_length", "max_seq_length")

    def new_key(self, setting: str) -> KeyPath | None:
        if setting == "seq_len" and self.method != "grpo" and not older_than("trl", 0, 16):
            return ("max_length",)
        return super().new_key(setting)

    def _is_dropped(self, key: str) -> bool:
        gone = key in _DROPPED and installed("trl") and not older_than("trl", *_DROPPED[key][0])
        return bool(gone) and self.source.is_on(key) and not self.source.has(_DROPPED[key][1])

    def cautions(self) -> list[str]:
        cautions = super().cautions()
        if not self.key("checkpointing") and self.checkpointing:
            cautions.append(
                "Checkpointing is taken to be on, as TRL has it by default. If your script does "
                "not use TRL, pass --dialect transformers."
            )
        generated = self.source.count("generation_batch_size") or self.global_batch
        if generated % self._group and not self.source.has("steps_per_generation"):
            cautions.append(
                f"num_generations does not divide the effective batch of {generated}, so TRL will "
                "refuse this. If the file is for several GPUs, pass --set world_size=N."
            )
        return cautions + [
            f"TRL {installed('trl')} no longer reads {key}: it either refuses the file or uses "
            f"{instead}. Rename the key to {new}."
            for key, (_, new, instead) in _DROPPED.items()
            if self._is_dropped(key)
        ]

    @property
    def seq_len(self) -> int | None:
        default = 512 if self.method == "grpo" else 1024
        return super().seq_len if self.key("seq_len") else super().seq_len or default

    @property
    def checkpointing(self) -> bool:
        return self.source.flag(self.key("checkpointing"), not older_than("trl", 0, 22))

    @property
    def default_dtype(self) -> str:
        return super().default_dtype if older_than("trl", 0, 27) else "fp32"

    @property
    def weights(self) -> Dtype | None:
        return "fp32" if self._is_dropped("torch_dtype") else super().weights

    @property
    def autocast(self) -> Dtype | None:
        by_default = self.source.get("bf16") is None and not older_than("trl", 0, 19)
        return super().autocast or ("bf16" if by_default else None)

    @property
    def uses_adapters(self) -> bool:
        return self.source.flag("use_peft")

    @property
    def _fuses_loss(self) -> bool:
        if self.method == "sft" and self.source.is_on("label_smoothing_factor"):
            return False
        if self.source.flag("use_liger_kernel") and self.liger_applies and self.method == "sft":
            return True
        chosen = self.source.get("loss_type") == "chunked_nll"
        since = (1, 6) if self.method == "sft" else (1, 20)
        return chosen or bool(installed("trl") and not older_than("trl", *since))

    def describe(self, notes: Notes, capability: Capability) -> Run:
        source, run = self.source, self.trainer_run(notes, "causal-lm")
        notes.assumptions.append(
            f"The trainer is TRL's {self.method.upper()}, with the defaults of "
            + (f"release {installed('trl')}." if installed("trl") else "recent releases.")
        )
        if not installed("trl") and not self._fuses_loss:
            notes.assumptions.append(
                "TRL is not installed here, so its loss is taken as unchunked."
            )
        if self.method == "grpo" and run.seq_len:
            run = replace(run, seq_len=run.seq_len + int(source.number("max_prompt_length", 512)))
        if self._is_dropped("max_seq_length") and run.seq_len:
            run = replace(run, seq_len=max(run.seq_len, 1024))
        lora, quantization = self.lora(None), self.quantization(upcasts=older_than("trl", 0, 26))
        if lora and quantization and self.autocast == "bf16":
            lora = replace(lora, dtype="bf16")
        needs_reference = self.method != "grpo" or source.number("beta") > 0
        has_reference = needs_reference and not source.flag("precompute_ref_log_probs")
        packed = source.is_on("packing", "padding_free")
        return replace(
            run,
            lora=lora,
            quantization=quantization,
            head="fused" if self._fuses_loss else "model",
            preference=preferences.of(self.method, self.uses_adapters, has_reference),
            packed=packed,
            padded=False if packed else None,
        )

    @property
    def batch_matters(self) -> str | None:
        return preferences.KTO_REASON if self._uses_kl else None

    @property
    def _uses_kl(self) -> bool:
        return self.method == "kto" and self.source.get("loss_type") != "apo_zero_unpaired"

    def all_batch_sizes(self) -> Sequence[int]:
        source, own = self.source, self.micro_batch
        generated = source.count("generation_batch_size") or own * (
            source.count("steps_per_generation") or self.accumulation
        )
        step = self._group if older_than("trl", 0, 17) else 1
        return [
            size
            for size in super().all_batch_sizes()
            if size == own or (generated % size == size % step == 0 and size > self._uses_kl)
        ]

    @property
    def _group(self) -> int:
        return (self.source.count("num_generations") or 8) if self.method == "grpo" else 1

    def batch_changes(self, size: int) -> Changes:
        changes = super().batch_changes(size)
        if steps := self.source.count("steps_per_generation"):
            changes["steps_per_generation"] = steps * self.micro_batch // size
        return changes

    def one_gpu_changes(self, world_size: int) -> Changes:
        changes = super().one_gpu_changes(world_size)
        if steps := self.source.count("steps_per_generation"):
            changes["steps_per_generation"] = steps * world_size
        if self.evaluates and self.eval_batch and self.eval_batch % self._eval_group:
            changes[self.slot("eval_batch")] = self._eval_group
        return changes

    @property
    def _eval_group(self) -> int:
        return self.source.count("num_generations_eval") or self._group

    def eval_batch_sizes(self) -> Sequence[int]:
        least = 2 if self._uses_kl else 1
        return [
            size
            for size in super().eval_batch_sizes()
            if size == self.eval_batch or (size % self._eval_group == 0 and size >= least)
        ]

    def with_chunked_loss(self) -> Step | None:
        if self._fuses_loss or self.method != "sft" or self.source.is_on("label_smoothing_factor"):
            return None
        plain_loss = self.source.get("loss_type", "nll") == "nll"
        if installed("trl") and not older_than("trl", 1, 4) and plain_loss:
            return self.step(
                "chunked-loss", {"loss_type": "chunked_nll"}, "speed", "keeps no logits"
            )
        return super().with_chunked_loss()

    def with_seq_len(self, length: int) -> Step | None:
        """The prompt's limit shrinks in proportion, or no room would be left for an answer."""
        step, prompt = super().with_seq_len(length), self.source.count("max_prompt_length")
        if not step or not prompt or not self.seq_len or self.method == "grpo":
            return step
        shorter = {self.source.origin("max_prompt_length"): max(prompt * length // self.seq_len, 1)}
        return replace(step, edits={**step.edits, **shorter})

    def with_lora(self) -> Step | None:
        if self.uses_adapters:
            return None
        targets = self.source.get("lora_target_modules", "all-linear")
        changes = {"use_peft": True, "lora_target_modules": targets}
        return to_lora(self, changes)

    def with_quantize(self) -> Step | None:
        if not self.uses_adapters or self.source.flag("load_in_4bit"):
            return None
        changes: Changes = {"load_in_4bit": True}
        if self.source.flag("load_in_8bit"):
            changes["load_in_8bit"] = False
        return to_4bit_base(self, changes)

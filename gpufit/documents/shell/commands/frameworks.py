"""The commands of the frameworks, and what each says by its name and its first words."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpufit.documents.shell.commands.arguments import Form
from gpufit.documents.shell.words import Word


@dataclass(frozen=True)
class Framework:
    dialect: str | None = None  # None where the settings themselves show it
    facts: Mapping[str, object] = field(default_factory=dict)
    defaults: Mapping[str, object] = field(default_factory=dict)
    form: Form = "--flag value"  # of a new setting
    positional: str | None = None  # the setting that a word without a flag gives
    takes_new_keys: bool = True  # or else they go into its config file
    has_launcher: bool = False  # it takes a launcher's options among its own
    uses_every_gpu: bool = False
    unmodelled: str | None = None  # a method that it trains by


Found = tuple[Framework, Sequence[Word]] | None  # with the words that are left; None: no training

_TRL = Framework("trl", has_launcher=True)
_TRL_TRAINERS = {"rloo": "grpo"} | {
    name: name for name in "sft dpo kto orpo cpo reward grpo".split()
}
_LLAMAFACTORY = Framework(uses_every_gpu=True)
_AXOLOTL = Framework(takes_new_keys=False, has_launcher=True, uses_every_gpu=True)
_LITGPT = Framework("litgpt", positional="checkpoint_dir")
_LITGPT_WITH_LORA = replace(_LITGPT, defaults={"lora_r": 8})  # from its finetune/lora.py
_LITGPT_WITH_ADAPTER = replace(_LITGPT, unmodelled="LLaMA-Adapter")
_SWIFT = Framework("swift")


def _subcommands(table: Mapping[str, Framework]) -> Callable[[Sequence[Word]], Found]:
    def find(words: Sequence[Word]) -> Found:
        for count in (2, 1):
            if framework := table.get(" ".join(word.text for word in words[:count])):
                return framework, words[count:]
        return None

    return find


def _yolo(words: Sequence[Word]) -> Found:
    """Its task and its mode are bare words, or settings like the others."""
    texts = {word.text for word in words}
    has_only_a_file = not any(text.startswith("mode=") or "=" not in text for text in texts)
    if texts.isdisjoint({"train", "mode=train"}) and not has_only_a_file:
        return None
    tasks = texts & {"detect", "segment", "classify", "pose", "obb"}
    defaults = {"task": min(tasks)} if tasks else {}
    return Framework("ultralytics", defaults=defaults, form="key=value"), words


FRAMEWORKS: Mapping[str, Callable[[Sequence[Word]], Found]] = {
    "trl": _subcommands(
        {name: replace(_TRL, facts={"trainer": kind}) for name, kind in _TRL_TRAINERS.items()}
    ),
    **dict.fromkeys(["llamafactory-cli", "lmf"], _subcommands({"train": _LLAMAFACTORY})),
    "axolotl": _subcommands({"train": _AXOLOTL}),
    "tune": _subcommands({"run": Framework(form="key=value", has_launcher=True)}),
    "litgpt": _subcommands(
        {
            **dict.fromkeys(["finetune", "finetune_lora", "finetune lora"], _LITGPT_WITH_LORA),
            **dict.fromkeys(["finetune_full", "finetune full"], _LITGPT),
            **dict.fromkeys(["finetune_adapter", "finetune_adapter_v2"], _LITGPT_WITH_ADAPTER),
            "pretrain": replace(_LITGPT, positional="model_name"),
        }
    ),
    "swift": _subcommands(dict.fromkeys(["sft", "pt", "rlhf"], _SWIFT)),
    **dict.fromkeys(["yolo", "ultralytics"], _yolo),
}


def _example(task: str) -> Framework:
    return Framework("transformers", {"task": task})


# Modules and scripts whose names are well known.
MODULES: Mapping[str, Framework] = {
    "axolotl.cli.train": replace(_AXOLOTL, has_launcher=False, uses_every_gpu=False),
    **{
        f"trl.scripts.{name}": Framework("trl", {"trainer": kind})
        for name, kind in _TRL_TRAINERS.items()
    },
    "swift.cli.sft": _SWIFT,
    "run_clm.py": _example("causal-lm"),
    "run_mlm.py": _example("masked-lm"),
    **dict.fromkeys(["run_summarization.py", "run_translation.py"], _example("seq2seq")),
    **dict.fromkeys(
        ["run_glue.py", "run_xnli.py", "run_classification.py"], _example("sequence-classification")
    ),
    "run_image_classification.py": _example("image-classification"),
}

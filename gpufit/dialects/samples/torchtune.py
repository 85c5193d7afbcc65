"""torchtune's samples (datasets/, and each model's tokenizer)."""

from __future__ import annotations

from dataclasses import replace

from gpufit.config.config import Config
from gpufit.config.keys import Keys
from gpufit.config.rows import Rows, filled_by
from gpufit.dialects.samples import common
from gpufit.dialects.samples.common import mapping_at, name_at
from gpufit.documents import KeyPath, dotted
from gpufit.lengths.data import Data, Source
from gpufit.lengths.layouts import Columns, Layout, Unseen, Wording

_BRACKETS = Wording(opening_tokens=24, turn_tokens=16)  # the bytes of [INST], <<SYS>> and the like
_TEMPLATES = {
    "llama3_tokenizer": common.LLAMA3,
    "qwen2_tokenizer": common.CHATML,
    "qwen2_5_tokenizer": common.CHATML,
    "qwen3_tokenizer": common.QWEN3,
    "gemma_tokenizer": common.GEMMA,
    "llama2_tokenizer": _BRACKETS,
    "mistral_tokenizer": _BRACKETS,
    "phi3_mini_tokenizer": _BRACKETS,
}
# Any other key of a dataset goes to load_dataset, and may change what a row is.
_KNOWN_KEYS = """_component_ source data_files data_dir split packed split_across_pack column
add_eos column_map train_on_input masking_strategy new_system_prompt conversation_column
conversation_style max_seq_len""".split()


def _entries(config: Config) -> list[KeyPath]:
    return [*common.entries(config, "dataset"), *common.entries(config, "dataset_val")]


def rows(keys: Keys) -> Rows:
    if keys.config.has("max_generated_tokens"):
        return Rows(common.GENERATES)
    switches = [".".join(map(str, (*entry, "packed"))) for entry in _entries(keys.config)]
    return Rows(filled_by(keys, *switches))


def data(config: Config) -> Data:
    sources: list[Source] = []
    for entry in _entries(config):
        # Without a source, the builder downloads its own dataset.
        path = name_at(config, (*entry, "source")) or name_at(config, (*entry, "_component_"))
        sources += common.loaded(config, entry, path or dotted(entry), _layout(config, entry))
    return Data(sources, config.card.name if config.card else None)


def _layout(config: Config, entry: KeyPath) -> Layout:
    others = [(*entry, key) for key in mapping_at(config, entry) if key not in _KNOWN_KEYS]
    if unseen := common.unseen_by(config, "tokenizer.prompt_template", "collate_fn", *others):
        return unseen
    builder = (name_at(config, (*entry, "_component_")) or "").removeprefix("torchtune.datasets.")
    if builder == "text_completion_dataset":
        return Columns([name_at(config, (*entry, "column")) or "text"])
    tokenizer = name_at(config, "tokenizer._component_") or ""
    wording = _TEMPLATES.get(tokenizer.rpartition(".")[2])
    if wording is None or not tokenizer.startswith("torchtune."):
        return Unseen("the chat format of this tokenizer is not known")
    if system := name_at(config, (*entry, "new_system_prompt")):
        more = wording.opening_tokens + wording.turn_tokens
        wording = replace(
            wording, opening=wording.opening + wording.turn + system, opening_tokens=more
        )
    names = mapping_at(config, (*entry, "column_map"))

    def columns(*usual: str) -> list[str]:
        return [str(names.get(name, name)) for name in usual]

    if builder == "instruct_dataset" and "image" not in names:
        return Columns(columns("input", "output"), wording=wording)
    if builder in ("alpaca_dataset", "alpaca_cleaned_dataset"):
        wording = replace(wording, opening=wording.opening + common.ALPACA.opening)
        return Columns(columns("instruction", "output"), columns("input"), wording=wording)
    if builder == "chat_dataset":
        return Columns([str(config.get((*entry, "conversation_column")))], wording=wording)
    if builder == "preference_dataset":
        return Columns([], either=columns("chosen", "rejected"), wording=wording)
    return Unseen(f"the builder {builder} is not modelled")

"""axolotl's samples (utils/data/shared.py, prompt_strategies/ and core/builders/causal.py)."""

from __future__ import annotations

from gpufit.config.config import Config
from gpufit.config.keys import Keys
from gpufit.config.rows import Rows, filled_by
from gpufit.dialects.samples import common
from gpufit.dialects.samples.common import mapping_at, name_at
from gpufit.documents import KeyPath
from gpufit.lengths.data import Data, Source
from gpufit.lengths.layouts import Chat, Columns, Layout, Unseen, Wording
from gpufit.lengths.result import Excess

_FILLING = ("sample_packing", "eval_sample_packing", "pad_to_sequence_len", "pretraining_dataset")
_OTHER_TEXTS = """rl reward_model process_reward_model processor_type skip_prepare_dataset
tokenizer_use_mistral_common default_system_message""".split()
_OTHER_CHATS = "roles split_thinking field_system field_tools field_thinking".split()
_TEMPLATES = {
    "chatml": common.CHATML,
    "qwen_25": common.CHATML,
    "qwen3": common.QWEN3,
    "llama3": common.LLAMA3,
    "gemma": common.GEMMA,
    "gemma3": common.GEMMA,
}


def rows(keys: Keys, generates: bool) -> Rows:
    config = keys.config
    # A reward model has pad_to_sequence_len on by default.
    unasked = ["reward_model"] if config.get("pad_to_sequence_len") is None else []
    filled = common.GENERATES if generates else filled_by(keys, *_FILLING, *unasked)
    return Rows(filled, crossed=config.get("rl") == "kto", excess=_excess(config))


def _excess(config: Config) -> Excess:
    types = [config.get((*entry, "type")) for entry in common.entries(config, "datasets")]
    if types and all(name == "completion" for name in types):
        return "split"
    return "dropped" if config.get("excess_length_strategy", "drop") == "drop" else "cut"


def data(config: Config) -> Data:
    if config.is_on("pretraining_dataset"):
        return Data([])
    entries = [*common.entries(config, "datasets"), *common.entries(config, "test_datasets")]
    sources = [source for entry in entries for source in _sources(config, entry)]
    return Data(sources, name_at(config, "tokenizer_config"))


def _sources(config: Config, entry: KeyPath) -> list[Source]:
    """The names in data_files start from the current folder, where the path is local."""
    path = common.path_at(config, entry)
    layout = common.unseen_by(config, *_OTHER_TEXTS) or _layout(config, entry)
    names = common.file_names(config, (*entry, "data_files"))
    is_local = any((folder / path).is_dir() for folder in common.folders(config))
    if not names or not (is_local or path in common.LOADERS):
        names = [path]
    return [Source(name, layout, name_at(config, (*entry, "ds_type"))) for name in names]


def _layout(config: Config, entry: KeyPath) -> Layout:
    kind = config.get((*entry, "type"))
    if kind == "alpaca":
        return Columns(["instruction", "output"], ["input"], wording=common.ALPACA)
    if kind == "completion":
        return Columns([name_at(config, (*entry, "field")) or "text"], wording=Wording())
    if kind == "chat_template":
        return common.unseen_by(config, *[(*entry, key) for key in _OTHER_CHATS]) or _chat(
            config, entry
        )
    return Unseen("only the dataset types alpaca, completion and chat_template are modelled")


def _chat(config: Config, entry: KeyPath) -> Layout:
    home = entry if config.is_on((*entry, "chat_template")) else ()
    name = name_at(config, (*home, "chat_template")) or "tokenizer_default"
    column = name_at(config, (*entry, "field_messages")) or "messages"
    if name in _TEMPLATES:
        return Columns([column], ["system"], wording=_TEMPLATES[name])
    if name != "jinja" and not name.startswith("tokenizer_default"):
        return Unseen(f"the chat template {name} is not known")
    template = name_at(config, (*entry, "chat_template_jinja")) or name_at(
        config, "chat_template_jinja"
    )
    if template and "{" not in template:
        return Unseen("a chat template in a file of its own is not modelled")
    fields = {key: name_at(config, (*entry, f"message_field_{key}")) for key in ("role", "content")}
    fields |= mapping_at(config, (*entry, "message_property_mappings"))
    renamed = {str(own): key for key, own in fields.items() if own}
    return Chat(column, template, mapping_at(config, "chat_template_kwargs"), renamed)

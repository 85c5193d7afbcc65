"""LLaMA-Factory's samples (data/parser.py, data/converter.py and data/template.py)."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpufit.config.config import Config
from gpufit.config.keys import Keys
from gpufit.config.rows import Rows, filled_by
from gpufit.dialects.samples import common
from gpufit.dialects.samples.common import name_at
from gpufit.lengths.data import Data, Source
from gpufit.lengths.files import locate
from gpufit.lengths.layouts import Columns, Layout, Unseen, Wording
from gpufit.lengths.result import NotLocalError, UnknownLengthsError

_REMOTE_KEYS = ("hf_hub_url", "ms_hub_url", "om_hub_url", "script_url", "cloud_file_name")
_USUAL_COLUMNS = {
    "prompt": "instruction",
    "query": "input",
    "response": "output",
    "messages": "conversations",
}
_MEDIA = ("images", "videos", "audios")
# The numbers are bounds on the bytes of each template in release 0.9.5. A turn is half a pair.
_TEMPLATES = {
    "chatml qwen qwen2_vl qwen3_nothink qwen3_vl_nothink qwen3_5_nothink smollm yi": common.CHATML,
    "qwen3 qwen3_vl qwen3_5 qwen3_6": common.QWEN3,
    "llama3 mllama": common.LLAMA3,
    "gemma gemma2 gemma3 gemma3n": common.GEMMA,
    """default empty falcon fewshot llama2 ministral ministral3 mistral olmo pixtral solar
    """: Wording(opening_tokens=24, turn_tokens=16),
    """alpaca bailing bailing_v2 breeze chatglm3 chatml_de cpm4 deepseek deepseek3 deepseekr1 ernie
    ernie_nothink exaone falcon_h1 gemma4 gemma4n glm4 glm4_7 glm4_moe glmz1 hunyuan hy3 index
    intern_s1 lfm2 llama2_zh minimax2 mistral_small openchat opencoder phi phi4_mini phi_small
    seed_oss smollm2 starchat youtu yuan zephyr""": Wording(opening_tokens=128, turn_tokens=36),
    """cohere gpt_oss granite3 granite4 hunyuan_small llama4 mimo mimo_v2 minimax1 moonlight
    openchat-3.6 phi4""": Wording(opening_tokens=128, turn_tokens=68),
    """aeva deepseekcoder intern2 sailor seed_coder telechat2 vicuna xuanyuan
    """: Wording(opening_tokens=512, turn_tokens=36),
}


def rows(keys: Keys) -> Rows:
    config, stage = keys.config, keys.config.get("stage")
    if stage == "pt" and (config.get("packing") is None or config.is_on("packing")):
        return Rows("pretraining joins texts into rows as long as cutoff_len", excess="split")
    filled = common.GENERATES if stage == "ppo" else filled_by(keys, "neat_packing", "packing")
    return Rows(filled, multiple=8, crossed=stage == "kto")


def data(config: Config) -> Data:
    names = [*config.names("dataset"), *config.names("eval_dataset")]
    if not names:
        return Data([])
    info = Path(name_at(config, "dataset_dir") or "data", "dataset_info.json")
    info = locate(str(info), common.folders(config))[0]
    try:
        known = json.loads(info.read_bytes())
        return Data([_source(config, name, known, info.parent) for name in names])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise UnknownLengthsError(f"{info} is malformed") from None


def _source(config: Config, name: str, known: dict[str, Any], folder: Path) -> Source:
    if name not in known:
        raise UnknownLengthsError(f"dataset_info.json does not list {name}")
    if any(key in known[name] for key in _REMOTE_KEYS):
        raise NotLocalError(f"{name} is not a local file")
    unseen = common.unseen_by(config, "tokenized_path", "split_special_tokens")
    return Source(str(folder / known[name]["file_name"]), unseen or _layout(config, known[name]))


def _layout(config: Config, entry: dict[str, Any]) -> Layout:
    columns, wording = _USUAL_COLUMNS | entry.get("columns", {}), _wording(config)
    if wording is None:
        return Unseen(f"the template {config.get('template', 'of the tokenizer')} is not known")
    if any(columns.get(kind) for kind in _MEDIA):
        return Unseen("the samples have images or audio, which add tokens")
    if entry.get("tags", {}).get("role_tag", "from") not in ("from", "role"):
        return Unseen("a role_tag other than from and role is not modelled")
    if entry.get("formatting", "alpaca") == "alpaca":
        needed, optional = ["prompt"], ["query", "response", "history", "system"]
    else:
        needed, optional = ["messages"], ["system"]
    either = ["chosen", "rejected"] if entry.get("ranking") else []
    return Columns(
        [columns[name] for name in needed],
        [columns[name] for name in optional if columns.get(name)],
        [columns[name] for name in either],
        wording,
        columns.get("tools", ""),
    )


def _wording(config: Config) -> Wording | None:
    if config.get("stage") == "pt":
        return Wording(opening_tokens=len("<|end_of_text|>"))
    name = name_at(config, "template")
    wording = next((found for names, found in _TEMPLATES.items() if name in names.split()), None)
    if wording and (system := name_at(config, "default_system")):
        opening = wording.opening + wording.turn + system
        more = wording.opening_tokens + wording.turn_tokens
        return replace(wording, opening=opening, opening_tokens=more)
    return wording

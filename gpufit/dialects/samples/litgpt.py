"""LitGPT's samples (data/json_data.py and data/base.py)."""

from __future__ import annotations

from gpufit.config.config import Config
from gpufit.dialects.samples import common
from gpufit.dialects.samples.common import name_at
from gpufit.lengths.data import Data, Source
from gpufit.lengths.layouts import Columns, Layout, Unseen

_JSON_CLASSES = ("JSON", "litgpt.data.JSON", "litgpt.data.json_data.JSON")


def data(config: Config) -> Data:
    # On the command line, the class's arguments may come without init_args.
    block = "data.init_args" if config.has("data.init_args") else "data"
    path = name_at(config, f"{block}.json_path")
    if path is None:
        return Data([])
    layout: Layout = Columns(["instruction", "output"], ["input", "sys_prompt"], [], common.ALPACA)
    if config.get("data.class_path", "JSON") not in _JSON_CLASSES:
        layout = common.OWN_CODE
    elif config.get(f"{block}.prompt_style", "alpaca") != "alpaca":
        layout = Unseen("only the prompt style alpaca is modelled")
    return Data([Source(path, layout)], config.card.name if config.card else None)

"""What several frameworks share in naming their data and in wording their prompts."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from gpufit.config.config import Config, Key
from gpufit.documents import KeyPath
from gpufit.lengths.data import Source
from gpufit.lengths.layouts import Layout, Unseen, Wording
from gpufit.lengths.result import UnknownLengthsError

FILE_KEYS = ("train_file", "validation_file", "test_file")
LOADERS = ("json", "csv", "parquet", "arrow", "text")
GENERATES = "the model generates text up to the cap"
OWN_CODE = Unseen("your script may build the text in its own way")

# Stanford Alpaca's prompt, which each framework spaces a little differently.
ALPACA = Wording(
    "Below is an instruction that describes a task, paired with an input that provides further "
    "context. Write a response that appropriately completes the request.\n\n### Instruction:\n"
    "\n\n### Input:\n\n\n### Response:\n"
)
_CHATML_TURN = "<|im_start|>assistant\n<|im_end|>\n"
# Each opening has the longest system message that a framework gives the family by default.
CHATML = Wording(
    "<|im_start|>system\nYou are Qwen, created by Alibaba Cloud. You are a helpful assistant."
    "<|im_end|>\n",
    _CHATML_TURN,
)
QWEN3 = Wording(turn=f"{_CHATML_TURN}<think>\n\n</think>\n\n")
LLAMA3 = Wording("<|begin_of_text|>", "<|start_header_id|>assistant<|end_header_id|>\n\n<|eot_id|>")
GEMMA = Wording("<bos>", "<start_of_turn>model\n<end_of_turn>\n")


def folders(config: Config) -> list[Path]:
    """Returns where a relative path may start: here, beside the config, or above it."""
    program = config.document.program
    start = program.folder if program else ""
    above = config.document.path.absolute().parents
    return [folder / start for folder in (Path(), *above)]


def runs_one_of(config: Config, scripts: str) -> bool:
    """Returns whether the program is one that the pattern matches. A plain file is trusted."""
    if config.document.path.suffix in (".py", ".ipynb"):
        return False
    program = config.document.program
    return program is None or bool(re.search(rf"\b({scripts})", " ".join(program.words)))


def name_at(config: Config, key: Key) -> str | None:
    """Returns the text under a key. Raises if the file leaves it to be worked out elsewhere."""
    value = config.get(key)
    if config.is_deferred(key) or not isinstance(value, str | None):
        raise UnknownLengthsError("a setting of the data is not plain text")
    return value or None


def path_at(config: Config, entry: KeyPath) -> str:
    if path := name_at(config, (*entry, "path")):
        return path
    raise UnknownLengthsError("a dataset has no path")


def mapping_at(config: Config, key: Key) -> dict[str, Any]:
    value = config.get(key, {})
    if not isinstance(value, dict):
        raise UnknownLengthsError("a setting of the data is not a plain mapping")
    return value


def entries(config: Config, key: str) -> list[KeyPath]:
    """Returns the key of each dataset, where there may be one or a list of them."""
    value = config.get(key)
    if isinstance(value, list):
        return [(key, index) for index in range(len(value))]
    return [(key,)] if value else []


def loaded(config: Config, entry: KeyPath, path: str, layout: Layout) -> list[Source]:
    """Returns the files that `datasets.load_dataset` reads, given an entry with its arguments."""
    loader, folder = None, name_at(config, (*entry, "data_dir")) or ""
    if path in LOADERS:
        loader = path
    else:
        folder = os.path.join(path, folder) if folder else path  # noqa: PTH118  # keeps a URL whole
    names = file_names(config, (*entry, "data_files"))
    paths = [os.path.join(folder, name) for name in names] or [folder or path]  # noqa: PTH118
    return [Source(name, layout, loader) for name in paths]


def file_names(config: Config, key: KeyPath) -> list[str]:
    """Returns the names in a `data_files`: one, a list, or either for each split."""
    value = config.get(key)
    if not isinstance(value, dict | list):
        return list(filter(None, [name_at(config, key)]))
    parts = value if isinstance(value, dict) else range(len(value))
    return [name for part in parts for name in file_names(config, (*key, part))]


def unseen_by(config: Config, *keys: Key) -> Unseen | None:
    """Returns a layout that keeps the cap, if one of these keys is on."""
    key = next(filter(config.is_on, keys), None)
    name = key[-1] if isinstance(key, tuple) else key
    return Unseen(f"what {name} does to the text is not modelled") if key else None

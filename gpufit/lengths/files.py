"""From the names in a config to data files on this machine."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from gpufit.lengths.result import NotLocalError, UnknownLengthsError

# By file extension, the loader of the Datasets library that reads it.
KINDS = {
    **dict.fromkeys(["json", "jsonl", "ndjson"], "json"),
    **dict.fromkeys(["csv", "tsv"], "csv"),
    **dict.fromkeys(["txt", "text"], "text"),
    "parquet": "parquet",
    "arrow": "arrow",
}
MOST_FILES = 10_000

# The Datasets library writes or expects these beside the data.
_NOT_DATA = """readme.md license config.json dataset_info.json dataset_infos.json dataset_dict.json
state.json""".split()


def locate(name: str, folders: Sequence[Path]) -> list[Path]:
    """Returns what a path or a pattern names, from the first of the folders that has it."""
    name = os.path.expanduser(name)  # noqa: PTH111  # this one never raises
    for folder in folders:
        if os.path.exists(folder / name):  # noqa: PTH110
            return [folder / name]
        if "\0" not in name and (found := glob.glob(name, root_dir=folder, recursive=True)):  # noqa: PTH207
            return [folder / match for match in sorted(found)]
    raise NotLocalError(f"{name} is not a file or a folder here")


def data_files(name: str, folders: Sequence[Path]) -> list[Path]:
    """Returns every file that the name stands for. Those of a folder include all of its splits."""
    files: dict[Path, None] = {}
    for path in locate(name, folders):
        files.update(dict.fromkeys(_files_under(path) if path.is_dir() else [path]))
    if not files:
        raise UnknownLengthsError(f"{name} holds no data files")
    return list(files)


def _files_under(folder: Path) -> list[Path]:
    files: list[Path] = []
    for match in glob.iglob("**", root_dir=folder, recursive=True):  # noqa: PTH207  # skips hidden ones
        path = folder / match
        if not path.is_dir() and path.name.lower() not in _NOT_DATA:
            files.append(path)
        if len(files) > MOST_FILES:
            raise UnknownLengthsError(f"{folder} holds over {MOST_FILES:,} files")
    return sorted(files)


def kind_of(path: Path, loader: str | None) -> str:
    """Returns how to read a file: by the loader that the config names, or by its extension."""
    kind = KINDS.get(loader or path.name.lower().removesuffix(".gz").rpartition(".")[2])
    if kind is None or not path.is_file():
        raise UnknownLengthsError(f"{path} is not a JSON, CSV, Parquet, Arrow or text file")
    return kind

"""Private copies of the small files that a config names, whatever their keys are called."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gpufit.config.config import Config
from gpufit.config.references import leaves
from gpufit.core.units import MIB
from gpufit.documents import KeyPath, dotted
from gpufit.measure.paths import COPIED_BYTES, MOST_ENTRIES

LARGEST_FILE_BYTES = 64 * MIB
MOST_FILES = 100
# Hugging Face datasets and axolotl cache by path, and would prepare a copy anew in every trial.
_TRAINING_DATA = re.compile(r"dataset|data_files|(train|validation)_file")


def files_to_copy(config: Config, settled: Collection[KeyPath]) -> dict[KeyPath, Path]:
    """Return the file of each key that gets a copy, leaving out the keys in `settled`."""
    if os.name == "nt":  # the links around a copy need a privilege there
        return {}
    texts = {key: value for key, value in leaves(config.data) if isinstance(value, str)}
    folders = set(filter(os.path.isdir, texts.values()))
    found: dict[KeyPath, Path] = {}
    room = COPIED_BYTES
    for key, text in texts.items():
        if key in settled or key[0] == "defaults" or _TRAINING_DATA.search(dotted(key)):
            continue
        with suppress(OSError, RuntimeError):  # too long for a path, unreadable, or no such ~user
            file = Path(text).expanduser()
            if _can_move(text, file, folders):
                size = file.stat().st_size
                if size <= min(room, LARGEST_FILE_BYTES) and len(found) < MOST_FILES:
                    found[key], room = file.resolve(), room - size
    return found


def copy_of(file: Path, tree: Path) -> Path:
    return tree.joinpath(*file.parts[1:])


def make_copies(files: Collection[Path], tree: Path) -> None:
    """Links surround the copies, so that `sizes.json` and `../base.yaml` are found from them."""
    for file in files:
        copy_of(file, tree).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, copy_of(file, tree))
    for folder in {parent for file in files for parent in file.parents}:
        with suppress(PermissionError):
            for entry in islice(folder.iterdir(), MOST_ENTRIES):
                with suppress(FileExistsError):
                    copy_of(entry, tree).symlink_to(entry)


def _can_move(text: str, file: Path, folders: set[str]) -> bool:
    """Whether a program that is given a copy will find all that it found before."""
    is_a_word = not re.search(r"[/.]", text)  # `mode: train`, beside a script of that name
    if is_a_word or not file.is_file() or file.is_symlink() or not os.access(file, os.R_OK):
        return False
    is_in_a_named_folder = any(Path(f"{folder}/{text}").exists() for folder in folders)
    is_an_open_database = Path(f"{file}-wal").exists()
    has_many_neighbours = any(islice(file.parent.iterdir(), MOST_ENTRIES, None))
    return not (is_in_a_named_folder or is_an_open_database or has_many_neighbours)

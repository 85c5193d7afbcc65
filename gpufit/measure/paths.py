"""Which paths in a config a program may write to, judged by their keys, and their stand-ins."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from gpufit.config.config import Config
from gpufit.config.references import leaves
from gpufit.core.units import MIB
from gpufit.documents import KeyPath, Tagged

# A stand-in holds copies of this much, and links to the rest, which the hook keeps from change.
COPIED_BYTES = 256 * MIB
# A folder with more than this is a project or a dataset. Only the hook guards it.
MOST_ENTRIES = 5000

_FOLDER = re.compile(r"dirs?|directory|folder|root|dirpath")
_PLACE = re.compile(rf"{_FOLDER.pattern}|paths?|file|filepath|location|prefix")
_JOINED = re.compile(r"([a-z]{2,}?)(dir|filepath|path|file|folder)")
_WRITTEN = frozenset(
    """out output outputs save saving log logs logging logger result results export dump exp
    experiment experiments work run runs tensorboard tb wandb dirpath""".split()
)
_CHECKPOINTS = frozenset("checkpoint checkpoints ckpt ckpts chkpt snapshot snapshots".split())
_READ_OR_WRITTEN = _CHECKPOINTS | frozenset(
    """model models weights best last final saved state history metrics stats plot plots figure
    figures samples prediction predictions preds report reports summary artifact artifacts backup
    dest destination""".split()
)
# A key that ends in one of these holds a path only if its value looks like one.
_LAST_WORDS = _CHECKPOINTS | frozenset("to disk prefix out output log results".split())
_READ = frozenset(
    """load resume restore pretrained pretrain init initial base teacher ref from name data dataset
    tokenizer vocab config cache input""".split()
)


@dataclass(frozen=True)
class WrittenPath:
    value: str
    may_be_read: bool

    @property
    def original(self) -> Path:
        return Path(os.path.expanduser(self.value))  # noqa: PTH111 (it lets an unknown ~user be)

    def stand_in(self, folder: Path) -> str:
        """Return the path that takes its place. Paths inside one another stay so."""
        text = os.path.abspath(self.original) if _is_local(self.value) else self.value  # noqa: PTH100
        parts = [re.sub(r"[$:<>!?]", "", part).strip() for part in re.split(r"[/\\]", text)]
        if not _is_local(self.value):
            parts = [re.sub(r"\W", "_", part) for part in parts]
        ending = self.value[-1] if self.value.endswith(("/", "\\")) else ""
        return str(folder.joinpath(*filter(None, parts))) + ending

    def make_stand_in(self, folder: Path) -> None:
        """What exists is there for the trial too, but a folder for output alone is empty."""
        original, stand_in = self.original, Path(self.stand_in(folder))
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        if not _exists(self.value):
            return
        if original.is_file():
            # A checkpoint may be read together with the files beside it.
            has_folder = self.may_be_read and original.parent != Path()
            beside = islice(original.parent.iterdir(), MOST_ENTRIES) if has_folder else ()
            entries: Iterable[Path] = [original, *filter(Path.is_file, beside)]
            original, stand_in = original.parent, stand_in.parent
        else:
            stand_in.mkdir(exist_ok=True)
            entries = _entries(original) if self.may_be_read else ()
        room = COPIED_BYTES
        for entry in entries:
            room -= _mirror(entry, stand_in / entry.relative_to(original), room)


def written_paths(config: Config) -> dict[KeyPath, WrittenPath]:
    """Return each path that the program may write to, at any depth and in a linked file."""
    values = {key: _text(config.get(key)) for key, _ in leaves(config.data)}
    folders = [value for key, value in values.items() if _names_a_folder(words_of(key))]
    found = {}
    for key, value in values.items():
        if value and key[0] != "defaults" and (path := _classify(words_of(key), value, folders)):
            found[key] = path
    return found


def words_of(key: KeyPath) -> list[str]:
    """Return the words of a key's name. A bare `dir` or `path` goes with its block's name."""
    names = [part for part in key if isinstance(part, str)]
    words, block = _split("".join(names[-1:])), _split("".join(names[-2:-1]))
    is_bare = all(map(_PLACE.fullmatch, words)) and "dirpath" not in words
    return [*block, *words] if is_bare or block in (["paths"], ["dirs"]) else words


def _split(name: str) -> list[str]:
    words: list[str] = []
    for word in map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)):
        joined = None if _PLACE.fullmatch(word) or word == "profile" else _JOINED.fullmatch(word)
        words += joined.groups() if joined else [word]
    return words


def _classify(words: list[str], value: str, folders: list[str]) -> WrittenPath | None:
    is_written = not _WRITTEN.isdisjoint(words) or words == ["default", "root", "dir"]
    is_read = not _READ.isdisjoint(words)
    is_either = not _READ_OR_WRITTEN.isdisjoint(words)
    if not (is_written or (is_either and not is_read)) or not _is_path(words, value):
        return None
    may_be_read = is_read or is_either
    if _exists(value):
        path = WrittenPath(value, may_be_read)
        is_huge = may_be_read and any(islice(_entries(path.original), MOST_ENTRIES, None))
        is_device = not (path.original.is_file() or path.original.is_dir())
        return None if is_huge or is_device else path
    is_output = is_written and (not is_read or not _WRITTEN.isdisjoint(words[-2:]))
    if not is_output and _may_be_elsewhere(words, value, folders):
        return None
    return WrittenPath(value, may_be_read=False)


def _is_path(words: list[str], value: str) -> bool:
    """Whether it is a path at all, unlike `save_strategy: epoch` and `run_name: gpt/small`."""
    if any(map(_PLACE.fullmatch, words)) and words[-1] != "prefix":
        return _PLACE.fullmatch(words[-1]) is not None or words[0] in ("path", "paths", "dirs")
    takes_a_path = words[-1] in _LAST_WORDS
    return takes_a_path and (_exists(value) or bool(re.search(r"[/\\]|\w\.[a-z]\w*$", value)))


def _may_be_elsewhere(words: list[str], value: str, folders: list[str]) -> bool:
    """Whether a path that is not here may yet be an input: on a hub, or in another folder."""
    if any(_exists(f"{folder}/{value}") for folder in folders if folder):
        return True
    if _names_a_folder(words) and not _CHECKPOINTS.isdisjoint(words):
        return "${" in value or value.startswith("!")
    is_hub_name = re.fullmatch(r"[\w.-]+(/[\w.-]+)?", value) and not re.search(
        r"\.[a-z]\w*$", value
    )
    is_weights = words[0] in {"model", "weights", *_CHECKPOINTS}
    return not _is_local(value) or bool(is_hub_name and is_weights and not _names_a_folder(words))


def _names_a_folder(words: list[str]) -> bool:
    return any(map(_FOLDER.fullmatch, words[-1:]))


def _text(value: object) -> str:
    if isinstance(value, Tagged):
        return f"{value.tag} {value.value}" if value.tag in ("!ref", "!PLACEHOLDER") else ""
    is_a_word = not isinstance(value, str) or value.lower() in ("none", "null", "auto", "false")
    return "" if is_a_word else str(value)


def _is_local(value: str) -> bool:
    """Whether it is a path as it stands: no URL, and nothing that is worked out elsewhere."""
    return not re.search(r"://|\$|^!|^\?\?\?$|\0", value)


def _exists(value: str) -> bool:
    return _is_local(value) and os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111


def _entries(folder: Path) -> Iterator[Path]:
    for top, folders, files in os.walk(folder):
        yield from (Path(top, name) for name in (*folders, *files))


def _mirror(original: Path, stand_in: Path, room: int) -> int:
    """Return the bytes that were copied. What is larger than `room` is linked to."""
    if os.path.lexists(stand_in):
        return 0
    if original.is_dir() and not original.is_symlink():
        stand_in.mkdir()
    elif original.is_file() and (size := original.stat().st_size) <= room:
        shutil.copyfile(original, stand_in)
        return size
    else:
        stand_in.symlink_to(original.absolute(), target_is_directory=original.is_dir())
    return 0

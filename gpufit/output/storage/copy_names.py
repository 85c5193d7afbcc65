"""Recognise copies by their names alone, as in a fresh clone, which has no record."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.core.folders import repository_root
from gpufit.output.storage.files import here, read

KnownTargets = Callable[[], Collection[str]]

_NAME = re.compile(r"(?P<both>.+)_optimized(?P<suffix>\.[^.]+)?")
_SLUG = re.compile(r"[a-z0-9]+(_[a-z0-9]+)*")
_ANY_COPY = "*_optimized*"


@dataclass(frozen=True)
class NamedCopy:
    """`copy` is named `<stem>_<target>_optimized<ext>`, and `config` is `<stem><ext>` beside it."""

    config: Path
    copy: Path
    target: str


def named_copies(folder: Path, known: KnownTargets) -> list[NamedCopy]:
    """Return the folder's copies, without the companions that serve another copy."""
    splits = map(split_name, _files(folder, _ANY_COPY))
    copies = [_likeliest(options, known) for options in splits if options]
    if not copies:
        return []
    texts = {path: _text(path) for path in _copies_around(folder)}
    return [named for named in copies if not _is_companion(named.copy, texts)]


def split_name(copy: Path) -> list[NamedCopy]:
    """Return each way to read the name as an existing file and a target, longest stem first."""
    name = _NAME.fullmatch(copy.name)
    if not name:
        return []
    words, suffix = name["both"].split("_"), name["suffix"] or ""
    found = []
    for cut in reversed(range(1, len(words))):
        config, target = copy.parent / ("_".join(words[:cut]) + suffix), "_".join(words[cut:])
        if _SLUG.fullmatch(target) and os.path.isfile(config):  # noqa: PTH113  # never raises
            found.append(NamedCopy(config, copy, target))
    return found


def _likeliest(options: list[NamedCopy], known: KnownTargets) -> NamedCopy:
    """train_rtx_4090_optimized.yaml belongs to train.yaml, even beside a train_rtx.yaml."""
    if len(options) == 1:
        return options[0]
    targets = known()
    return next((named for named in options if named.target in targets), options[0])


def _copies_around(folder: Path) -> set[Path]:
    """Return the copies that may name a companion in `folder`. They can be in other folders."""
    above = [folder, *folder.parents]
    root = repository_root(folder) or (here() if here() in above else folder)
    return {
        path
        for top in above[: above.index(root) + 1]
        for depth in ("", "*/", "*/*/")  # no deeper, where a data set may lie
        for path in _files(top, depth + _ANY_COPY)
        if split_name(path)
    }


def _is_companion(copy: Path, texts: dict[Path, bytes]) -> bool:
    name = re.escape(os.fsencode(copy.name))
    outside_comments = re.compile(rb"^[^#\n]*(?<![\w.-])" + name, re.MULTILINE)
    return any(outside_comments.search(text) for path, text in texts.items() if path != copy)


def _text(path: Path) -> bytes:
    with suppress(GpufitError):
        content = read(path, limit=2**22 - 1)  # model_int8_optimized.onnx is no config
        return (content or b"").replace(b"\0", b"")  # in UTF-16, every other byte is 0
    return b""


def _files(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(filter(os.path.isfile, folder.glob(pattern)))
    except OSError:
        return []

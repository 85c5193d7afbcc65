"""Tell a command from the names of files, and show a fitted one."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import PurePath

from gpufit.cli.output import Piece, cells, is_in_colour, say, say_wrapped
from gpufit.core.errors import GpufitError
from gpufit.core.redaction import HIDDEN

Input = str | list[str]


def is_command(words: Sequence[str]) -> bool:
    """A file may follow `--` as well, if its name starts with a dash."""
    exists = os.path.isfile(words[0])  # noqa: PTH113  # this one never raises
    if len(words) == 1:  # a whole command, in quotes
        return not exists and " " in words[0].strip() and is_command(words[0].split())
    if exists or words[0].endswith((".py", ".sh")):
        rest = [word for word in words[1:] if not os.path.lexists(word)]
        return any(re.match(r"--?[A-Za-z]|[+~]*[\w./@]+=", word) for word in rest)
    from gpufit.documents.shell.commands.launchers import starts_python  # slow to import

    return any(map(starts_python, (words[0], PurePath(words[0]).name))) or bool(
        shutil.which(words[0])
    )


def one_input(words: list[str]) -> Input:
    if is_command(words):
        return words
    if len(words) > 1:
        raise GpufitError(
            f"{len(words)} inputs were given, and {words[0]} is no program that gpufit knows",
            "Give one file, or one command after --.",
        )
    return words[0]


def show_command(new: str, diff: str) -> None:
    """On a line of its own, to be pasted. What changed is in colour, or else underlined."""
    removed = (line[1:] for line in diff.split("\n")[:4] if re.match("-(?!-- command$)", line))
    old = next(removed, new) if diff.startswith("--- command\n") else new
    words = new.split(" ")
    same = SequenceMatcher(None, old.split(" "), words, autojunk=False).get_matching_blocks()
    kept = {at for _, start, size in same for at in range(start, start + size)}
    pieces: list[Piece] = []
    for at, word in enumerate(words):
        pieces += [word if at in kept else (word, "bold green"), " "]
    say(*pieces)
    if len(kept) < len(words) and not is_in_colour():
        say(" ".join((" " if at in kept else "^") * cells(word) for at, word in enumerate(words)))
    if HIDDEN in new:
        say_wrapped("", [f"Put your secret back in place of {HIDDEN}."])

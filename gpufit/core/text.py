"""Text from files, drivers and users, made safe to show and to paste."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Sequence
from itertools import takewhile

UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
"""How Python holds a byte of a file, or of a file's name, that is not UTF-8."""

_SETS_A_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")


def escape_bytes(text: str) -> str:
    r"""The text with each undecoded byte written as an escape, such as `\xe9`."""
    return UNDECODED_BYTE.sub(lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)


def visible(text: str, encoding: str = "utf-8") -> str:
    """The text with an escape for each control character, and each that cannot be encoded."""
    if not text.isprintable():
        text = escape_bytes(text)
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def quoted(word: str) -> str:
    """One word of a command, as it must be typed."""
    if os.name == "nt":
        return word if re.fullmatch(r"[\w.:=/\\-]+", word) else f'"{word}"'
    return shlex.quote(word)


def command_line(words: Sequence[str]) -> str:
    """The words as a POSIX shell takes them. Those in front may set variables, as in `A=1 run`."""
    variables = list(takewhile(_SETS_A_VARIABLE.match, words))
    pairs = (word.partition("=") for word in variables)
    assignments = [f"{name}={shlex.quote(value)}" for name, _, value in pairs]
    return " ".join([*assignments, *map(shlex.quote, words[len(variables) :])])


def as_argument(path: str) -> str:
    """The path in a form that a command does not take for an option."""
    return f".{os.sep}{path}" if path.startswith("-") else path


def spelled(value: object, missing: str) -> str:
    """A config's value as text, or `missing` for None."""
    if value is None:
        return missing
    return value if isinstance(value, str) else json.dumps(value, default=str)


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."

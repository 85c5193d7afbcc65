"""Text from files, drivers and users, made safe to show and to paste."""

from __future__ import annotations

import json
import os
import re
import shlex


def visible(text: str, encoding: str = "utf-8") -> str:
    """With an escape for each character that would act rather than show, or cannot be encoded."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def quoted(word: str) -> str:
    """One word of a command, as it must be typed."""
    if os.name == "nt":
        return word if re.fullmatch(r"[\w.:=/\\-]+", word) else f'"{word}"'
    return shlex.quote(word)


def as_argument(path: str) -> str:
    """So that a command does not take it for an option."""
    return f".{os.sep}{path}" if path.startswith("-") else path


def spelled(value: object, missing: str) -> str:
    """A config's value."""
    if value is None:
        return missing
    return value if isinstance(value, str) else json.dumps(value, default=str)


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."

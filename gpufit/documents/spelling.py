"""How to write a scalar, where the three formats agree."""

from __future__ import annotations

import json
import re

_BOOLEAN_PAIRS = [
    (case(false), case(true))
    for false, true in (("false", "true"), ("no", "yes"), ("off", "on"))
    for case in (str.lower, str.title, str.upper)
]
BOOLEANS = {word: pair for pair in _BOOLEAN_PAIRS for word in pair}
"""Each spelling of a boolean, with the (false, true) pair that it belongs to."""

QUOTES = ('"', "'")

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")


def number(value: int | float) -> str:
    """A finite number. YAML 1.1 takes an exponent for a float only after a dot: `2.0e-05`."""
    text = repr(value)
    return text if "." in text else text.replace("e", ".0e")


def double_quoted(value: str) -> str:
    return "".join(
        char if char.isprintable() or ord(char) > 0xFFFF else f"\\u{ord(char):04x}"
        for char in json.dumps(value, ensure_ascii=False)
    )


def like_quoted(old: str, new: object) -> object:
    """`new` as a string, if it replaces a quoted value of its own kind; otherwise `new`."""
    if isinstance(new, bool):
        return BOOLEANS[old][new] if old in BOOLEANS else new
    return str(new) if isinstance(new, int) and _NUMBER.fullmatch(old) else new

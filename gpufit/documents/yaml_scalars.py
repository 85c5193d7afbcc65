"""YAML 1.1 scalars as PyYAML reads them, since most training frameworks load with it."""

from __future__ import annotations

import contextlib
import math
import re

from gpufit.documents import spelling
from gpufit.documents.values import Tagged

_STANDARD_TAG = "tag:yaml.org,2002:"
_NULLS = ("", "~", "null", "Null", "NULL")
_LONGEST_NUMBER = 250  # even in hexadecimal, it stays within the range of a float
_BASE_60 = r"(:[0-5]?[0-9])+"
_INTEGER = re.compile(rf"[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*({_BASE_60})?)")
_FLOAT = re.compile(
    r"([-+]?[0-9][0-9_]*\.|\.[0-9])[0-9_]*([eE][-+][0-9]+)?"
    rf"|[-+]?[0-9][0-9_]*{_BASE_60}\.[0-9_]*"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
)
_NEEDS_NO_QUOTES = re.compile(r"(?!\d{4}-\d|\.\.\.)[\w./]( ?[\w./+@=-])*")


def read_plain(text: str) -> object:
    """The value of an unquoted scalar. Dates stay strings."""
    if text in _NULLS:
        return None
    if text in spelling.BOOLEANS:
        return text == spelling.BOOLEANS[text][True]
    if len(text) <= _LONGEST_NUMBER:
        with contextlib.suppress(ValueError):
            if _INTEGER.fullmatch(text):
                return _integer(text)
            if _FLOAT.fullmatch(text):
                return _float(text)
    return text


def read_tagged(tag: str, text: str) -> object:
    """The value under one of YAML's own scalar tags. Any other tag is only recorded."""
    tag = tag.replace(_STANDARD_TAG, "!!")
    if tag == "!!str":
        return text
    if tag == "!!float":
        with contextlib.suppress(ValueError):
            return _float(text)
    value = read_plain(text)
    if (tag, type(value)) in (("!!int", int), ("!!bool", bool), ("!!null", type(None))):
        return value
    return Tagged(tag, text)


def _integer(text: str) -> int:
    sign = -1 if text.startswith("-") else 1
    digits = text.lstrip("+-").replace("_", "")
    if ":" in digits:
        places = enumerate(reversed(digits.split(":")))
        return sign * sum(int(part) * int(60**place) for place, part in places)
    is_octal = digits.startswith("0") and digits.isdigit()
    return sign * int(digits, 8 if is_octal else 0)


def _float(text: str) -> float:
    sign = -1 if text.startswith("-") else 1
    digits = text.lstrip("+-").replace("_", "").lower()
    if digits in (".inf", ".nan"):
        return sign * float(digits[1:])
    total = 0.0
    for part in digits.split(":"):
        total = total * 60 + float(part)
    return sign * total


def can_be_plain(value: str) -> bool:
    return bool(_NEEDS_NO_QUOTES.fullmatch(value)) and read_plain(value) == value


def quoted(value: str, quote: str) -> str:
    if quote == "'" and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return spelling.double_quoted(value)


def number(value: int | float) -> str:
    if isinstance(value, int) or math.isfinite(value):
        return spelling.number(value)
    return repr(value).replace("inf", ".inf").replace("nan", ".nan")

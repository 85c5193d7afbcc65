"""YAML 1.1 scalars as PyYAML reads them, since most training frameworks load with it."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any

from yaml import ScalarNode
from yaml.constructor import SafeConstructor
from yaml.resolver import Resolver

from gpufit.documents import spelling
from gpufit.documents.values import Tagged

_STANDARD_TAG = "tag:yaml.org,2002:"
_LONGEST_NUMBER = 250  # even in hexadecimal, it stays within the range of a float
_NEEDS_NO_QUOTES = re.compile(r"(?!\d{4}-\d|\.\.\.)[\w./]( ?[\w./+@=-])*")

_RESOLVER: Any = Resolver()
_CONSTRUCTOR = SafeConstructor()
_CONSTRUCT: dict[str, Callable[[ScalarNode], object]] = {
    f"{_STANDARD_TAG}null": _CONSTRUCTOR.construct_yaml_null,
    f"{_STANDARD_TAG}bool": _CONSTRUCTOR.construct_yaml_bool,
    f"{_STANDARD_TAG}int": _CONSTRUCTOR.construct_yaml_int,
    f"{_STANDARD_TAG}float": _CONSTRUCTOR.construct_yaml_float,
}


def read_plain(text: str) -> object:
    """The value of an unquoted scalar. Dates stay strings."""
    if len(text) > _LONGEST_NUMBER:
        return text
    return _constructed(_RESOLVER.resolve(ScalarNode, text, (True, False)), text, otherwise=text)


def read_tagged(tag: str, text: str) -> object:
    """The value under one of YAML's own scalar tags. Any other tag is only recorded."""
    if tag == f"{_STANDARD_TAG}str":
        return text
    return _constructed(tag, text, otherwise=Tagged(tag.replace(_STANDARD_TAG, "!!"), text))


def _constructed(tag: str, text: str, otherwise: object) -> object:
    if tag in _CONSTRUCT and len(text) <= _LONGEST_NUMBER:
        with contextlib.suppress(ValueError, LookupError, OverflowError):  # as for `!!int x`
            return _CONSTRUCT[tag](ScalarNode(tag, text))
    return otherwise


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

"""The parsers that turn YAML text into events. None of them constructs a value.

PyYAML comes first, since most training frameworks load with it. The others read the valid YAML
that it refuses.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from gpufit.core.text import UNDECODED_BYTE
from gpufit.documents.text import line_number
from gpufit.documents.tree import syntax_error

Parser = Callable[[str], Iterator[Any]]

_BLANKS = re.compile(r"[ \t]+")


class _AllowsUndecodedBytes:
    def check_printable(self, data: str) -> None:
        super().check_printable(UNDECODED_BYTE.sub("?", data))  # type: ignore[misc]


class _Loader(_AllowsUndecodedBytes, yaml.BaseLoader):
    pass


def _pyyaml(text: str) -> Iterator[Any]:
    return _with_plain_errors(yaml.parse(text, _Loader), text, yaml.YAMLError)


def _pyyaml_with_tabs(text: str) -> Iterator[Any]:
    return _pyyaml(_without_separating_tabs(text))


def _yaml_1_2(text: str) -> Iterator[Any]:
    """For what only the newer standard allows, such as a dot in the name of an anchor."""
    from ruamel.yaml import YAML, error, reader  # slow to import, and seldom needed

    class Reader(_AllowsUndecodedBytes, reader.Reader):
        pass

    parser = YAML(typ="safe", pure=True)
    parser.Reader = Reader
    text = _without_separating_tabs(text)
    return _with_plain_errors(parser.parse(text), text, error.YAMLError)


PARSERS: tuple[Parser, ...] = (_pyyaml, _pyyaml_with_tabs, _yaml_1_2)


def _without_separating_tabs(text: str) -> str:
    """The text with a space for each tab after a colon, before a comment or at a line's end.

    YAML allows these tabs, and so does PyYAML's C parser, but neither parser in Python does.
    """

    def spaces(blanks: re.Match[str]) -> str:
        start, end = blanks.span()
        separates = text[start - 1 : start] == ":" or text[end : end + 1] in "#\r\n"
        return " " * (end - start) if separates else blanks[0]

    return _BLANKS.sub(spaces, text)


def _with_plain_errors(events: Iterator[Any], text: str, failure: type[Exception]) -> Iterator[Any]:
    try:
        yield from events
    except failure as error:
        cause, at = _cause_and_place(error, text)
        raise syntax_error("YAML", cause, line_number(text, at)) from None
    except (AssertionError, OverflowError, ValueError):
        # The parsers' own failures on `%YAML 1.9` and on an escape beyond Unicode.
        raise syntax_error("YAML", "it has a bad %YAML line or \\U escape", None) from None


def _cause_and_place(error: Any, text: str) -> tuple[str, int]:
    if hasattr(error, "position"):  # a ReaderError
        return f"the character {text[error.position]!a} is not allowed", error.position
    if error.problem_mark is None:
        return error.context or error.problem, error.context_mark.index
    at = error.problem_mark.index
    if text.startswith("\t", at):
        return "a tab is used where only spaces may be", at
    if error.context_mark and (at >= len(text) or "simple key" in error.context):
        return f"{error.problem} {error.context}", error.context_mark.index
    return error.problem, at

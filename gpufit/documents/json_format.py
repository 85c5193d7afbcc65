"""JSON as people write it: also with comments, trailing commas, NaN and Infinity."""

from __future__ import annotations

import json
import math
import re

from gpufit.core.errors import GpufitError
from gpufit.documents import spelling
from gpufit.documents.editor import GAP, Editor
from gpufit.documents.text import line_number, skip
from gpufit.documents.tree import (
    Entry,
    Node,
    check_depth,
    scalar_node,
    syntax_error,
    too_many_digits,
)

_SCALARS = json.JSONDecoder()
# What an error may quote: a short word such as True, or a mark. Anything longer may be a secret.
_QUOTABLE = re.compile(r"[A-Za-z]{1,9}(?![^\s,:\]}])|[^\w\s]")


class JsonEditor(Editor):
    def __init__(self, text: str) -> None:
        root = _read_value(text, skip(GAP, text, 0), depth=0)
        end = skip(GAP, text, root.end)
        if end < len(text):
            raise _expected("the end of the file", text, end)
        super().__init__(text, root)

    def reparse(self, text: str) -> Editor:
        return JsonEditor(text)

    def spell_key(self, name: str, parent: Node) -> str:
        return spelling.double_quoted(name)

    def spell_scalar(self, value: object, parent: Node, old: Node | None = None) -> str:
        if isinstance(value, str):
            return spelling.double_quoted(value)
        if isinstance(value, float) and math.isfinite(value):
            return spelling.number(value)
        return json.dumps(value)


def _read_value(text: str, at: int, depth: int) -> Node:
    if text.startswith(("{", "["), at):
        return _read_collection(text, at, depth + 1)
    try:
        value, end = _SCALARS.raw_decode(text, at)
    except json.JSONDecodeError:
        wanted = "a closed string with valid escapes" if text.startswith('"', at) else "a value"
        raise _expected(wanted, text, at) from None
    except ValueError:  # Python's own limit on digits
        raise too_many_digits(line_number(text, at)) from None
    return scalar_node(text, at, end, value)


def _read_collection(text: str, start: int, depth: int) -> Node:
    check_depth(depth, text, start)
    close = "}" if text[start] == "{" else "]"
    node = Node(start, start, None, bracketed=True)
    at = skip(GAP, text, start + 1)
    while not text.startswith(close, at):
        if close == "}":
            entry = _read_pair(text, at, depth)
        else:
            entry = Entry(len(node.entries), at, at, _read_value(text, at, depth))
        node.add(entry)
        at = skip(GAP, text, entry.node.end)
        if text.startswith(",", at):
            at = skip(GAP, text, at + 1)
        elif not text.startswith(close, at):
            raise _expected(f"',' or '{close}'", text, at)
    values = {key: entry.node.value for key, entry in node.children.items()}
    node.value = values if close == "}" else list(values.values())
    node.end = at + 1
    return node


def _read_pair(text: str, at: int, depth: int) -> Entry:
    if not text.startswith('"', at):
        raise _expected("a key in double quotes", text, at)
    key = _read_value(text, at, depth)
    colon = skip(GAP, text, key.end)
    if not text.startswith(":", colon):
        raise _expected("':'", text, colon)
    return Entry(key.value, at, key.end, _read_value(text, skip(GAP, text, colon + 1), depth))


def _expected(wanted: str, text: str, at: int) -> GpufitError:
    if word := _QUOTABLE.match(text, at):
        found = repr(word[0])
    else:
        found = "other text" if at < len(text) else "the end of the file"
    line = line_number(text, min(at, len(text.rstrip())))
    return syntax_error("JSON", f"expected {wanted} but found {found}", line)

"""Read TOML: tomllib checks the text and gives the values, then a scan finds their positions."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from typing import Any

from gpufit.documents.editor import GAP
from gpufit.documents.text import LINE_START, line_number, skip
from gpufit.documents.tree import (
    MAX_DEPTH,
    Entry,
    Node,
    check_depth,
    scalar_node,
    syntax_error,
    too_deep,
    too_many_digits,
)
from gpufit.documents.values import KeyPath

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_NAME = r"""[\w-]+|"[^"\\\r\n]*(?:\\.[^"\\\r\n]*)*"|'[^'\r\n]*'"""
_DOT = r"[ \t]*\.[ \t]*"
_KEY_PART = re.compile(rf"({_NAME})({_DOT})?")
_ENDLESS_KEY = re.compile(rf"(?:{LINE_START}|[{{,])[ \t\[]*(?:(?:{_NAME}){_DOT}){{{MAX_DEPTH}}}")
_PUNCTUATION = re.compile(r"[ \t]*(?:=|\[\[?|\]\]?)[ \t]*")
_SCALAR = re.compile(
    r'(?s)"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"{3,5}'
    r"|'''.*?'{3,5}"
    r'|"[^"\\]*(?:\\.[^"\\]*)*"'
    r"|'[^']*'"
    r"|[\w:.+-]+(?: [0-9][\w:.+-]*)?"
)
_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")


@dataclass(frozen=True)
class Statement:
    """A `[header]`, whose key is its section, or a `key = value` under one."""

    section: KeyPath
    key: KeyPath
    start: int
    end: int


def read_toml(text: str) -> tuple[Node, list[Statement]]:
    root = Node(0, len(text), _load(text))
    statements = []
    table = root
    section: KeyPath = ()
    at = skip(GAP, text, 0)
    while at < len(text):
        if text[at] == "[":
            table, section, end = _read_header(text, at, root)
            key = section
        else:
            names, end = _read_pair(text, at, table, len(section))
            key = (*section, *names)
        statements.append(Statement(section, key, at, end))
        at = skip(GAP, text, end)
    return root, statements


def _load(text: str) -> dict[str, Any]:
    # tomllib takes time quadratic in the parts of a dotted key.
    if match := _ENDLESS_KEY.search(text):
        raise too_deep(line_number(text, match.start()))
    try:
        return tomllib.loads(re.sub(r"\r\n?", "\n", text))
    except RecursionError:
        raise too_deep(None) from None
    except ValueError as error:
        if not isinstance(error, tomllib.TOMLDecodeError):  # Python's own limit on digits
            raise too_many_digits(None) from None
        cause, place = _PLACE.sub("", str(error)), _PLACE.search(str(error))
        line = int(place[1]) if place and place[1] else line_number(text, len(text.rstrip()))
        raise syntax_error("TOML", cause[:1].lower() + cause[1:], line) from None


def _read_key(text: str, at: int) -> tuple[list[str], int]:
    names = []
    while match := _KEY_PART.match(text, at):
        name, at = match[1], match.end()
        names.append(tomllib.loads(f"name = {name}")["name"] if name[0] in "\"'" else name)
    return names, at


def _table(parent: Node, name: str | int, at: int) -> Node:
    """The table under `name`, which is first mentioned at `at` if it is not known yet."""
    if name not in parent.children:
        parent.add(Entry(name, at, at, Node(at, at, parent.value[name])))
    return parent.children[name].node


def _read_header(text: str, start: int, root: Node) -> tuple[Node, KeyPath, int]:
    names, end = _read_key(text, skip(_PUNCTUATION, text, start))
    table = root
    section: KeyPath = ()
    for count, name in enumerate(names, start=1):
        table, section = _table(table, name, start), (*section, name)
        if isinstance(table.value, list):
            # `[[a]]` starts a table in the array; `[a.b]` goes on with the latest one.
            index = len(table.entries) - (count < len(names))
            table, section = _table(table, index, start), (*section, index)
    check_depth(len(section), text, start)
    return table, section, skip(_PUNCTUATION, text, end)


def _read_pair(text: str, start: int, table: Node, depth: int) -> tuple[list[str], int]:
    names, key_end = _read_key(text, start)
    for name in names[:-1]:
        table = _table(table, name, start)
    at = skip(_PUNCTUATION, text, key_end)
    node = _read_value(text, at, table.value[names[-1]], depth + len(names))
    table.add(Entry(names[-1], start, key_end, node))
    return names, node.end


def _read_value(text: str, start: int, value: object, depth: int) -> Node:
    check_depth(depth, text, start)
    if not isinstance(value, dict | list):
        return scalar_node(text, start, skip(_SCALAR, text, start), value)
    node = Node(start, start, value, bracketed=True)
    at = skip(GAP, text, start + 1)
    while text[at] not in "]}":
        if isinstance(value, dict):
            _, end = _read_pair(text, at, node, depth)
        else:
            index = len(node.entries)
            item = _read_value(text, at, value[index], depth + 1)
            node.add(Entry(index, at, at, item))
            end = item.end
        at = skip(GAP, text, end)
        if text[at] == ",":
            at = skip(GAP, text, at + 1)
    node.end = at + 1
    return node

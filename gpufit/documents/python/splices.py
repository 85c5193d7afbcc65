"""Ways to write a value into Python code: over an expression, or as a new argument or item."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpufit.documents.python.syntax import Source
from gpufit.documents.text import indentation, line_end, line_start, skip, splice, starts_line
from gpufit.documents.values import KeyPath

_REST_OF_LINE = re.compile(r"[ \t\f]*(,?)[ \t\f]*(#[^\r\n]*)?(?=[\r\n])")
_COMMA = re.compile(r"\s*,[ \t]*")
_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_EQUALS = re.compile(r"[ \t]*=[ \t]*")
_DTYPE = re.compile(r"b?float(16|32|64)")


class Splice(NamedTuple):
    start: int
    end: int
    text: str  # a line break in it is LF


Edit = Sequence[Splice]


def applied(text: str, edit: Edit) -> str:
    for start, end, new in sorted(edit, reverse=True):
        text = splice(text, start, end, new)
    return text


def literal(value: object, quote: str = '"', by_call: bool = False) -> str:
    """Code in ASCII that gives the value. `by_call` writes a mapping as `dict(name=value)`."""
    if isinstance(value, Mapping):
        items = {name: literal(item, quote, by_call) for name, item in value.items()}
        if by_call and all(str(name).isidentifier() for name in items):
            return f"dict({', '.join(f'{name}={item}' for name, item in items.items())})"
        return f"{{{', '.join(f'{literal(k, quote)}: {item}' for k, item in items.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(literal(item, quote, by_call) for item in value)}]"
    if isinstance(value, str):
        escaped = value.encode("unicode_escape").decode().replace(quote, f"\\{quote}")
        return f"{quote}{escaped}{quote}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float({quote}{value}{quote})"
    return repr(value) if isinstance(value, int | float | None) else literal(str(value), quote)


def quote_of(code: str) -> str:
    return "'" if code.count("'") > code.count('"') else '"'


def replacing(source: Source, node: ast.AST, value: object) -> Edit:
    old = source.of(node)
    new = literal(value, quote_of(old if "'" in old or '"' in old else source.text))
    if isinstance(node, ast.AugAssign):
        new = f"{source.of(node.target)} = {new}"
    elif (
        isinstance(node, ast.Attribute)
        and _DTYPE.fullmatch(node.attr)
        and _DTYPE.fullmatch(str(value))
    ):
        new = f"{source.of(node.value)}.{value}"
    return [Splice(source.start(node), source.end(node), new)]


def adding(source: Source, node: ast.Call | ast.Dict, name: str, value: object) -> Iterator[Edit]:
    """Yields ways to add a keyword or an item, laid out like its neighbour."""
    text, quote, closing = source.text, quote_of(source.text), source.end(node) - 1
    items = _items(source, node)
    new = literal(
        value, quote, by_call=isinstance(node, ast.Call) and source.of(node.func) == "dict"
    )
    if isinstance(node, ast.Dict):
        new = f"{literal(name, quote)}: {new}"
    elif name.isidentifier():
        named = [k for k in node.keywords if k.arg]
        spaced = named and _EQUALS.match(text, source.start(named[-1]) + len(named[-1].arg or ""))
        new = f"{name}{spaced[0] if spaced else '='}{new}"
    else:
        return
    if items:
        # The accumulation belongs beside the batch.
        beside = [item for item in items if "accum" in name and "train_batch" in item[0]]
        _, start, end = (beside or items)[-1]
        if starts_line(text, start):
            below = f"\n{indentation(text, start)}{new}"
            if (rest := _REST_OF_LINE.match(text, end)) and rest[1]:
                yield [Splice(rest.end(), rest.end(), f"{below},")]
            elif rest and rest.end() > end:
                yield [Splice(end, end, ","), Splice(rest.end(), rest.end(), below)]
            yield [Splice(end, end, f",{below}")]
        yield [Splice(end, end, f", {new}")]
    yield [Splice(closing, closing, new)]
    yield [Splice(closing, closing, f", {new}")]


def removing(source: Source, node: ast.Call | ast.Dict, name: str) -> Iterator[Edit]:
    text = source.text
    for _, start, end in (item for item in _items(source, node) if item[0] == name):
        if starts_line(text, start) and _REST_OF_LINE.match(text, end):
            yield [
                Splice(line_start(text, start), skip(_LINE_BREAK, text, line_end(text, end)), "")
            ]
        yield [Splice(start, skip(_COMMA, text, end), "")]


def overriding(source: Source, key: KeyPath, value: object) -> Iterator[Edit]:
    """Yields statements at the end of an MMEngine config that set the key."""
    text, quote = source.text, quote_of(source.text)
    items = "".join(f"[{literal(part, quote)}]" for part in key[1:])
    statements = [
        f"{owner}{key[0]}{items} = {literal(value, quote, True)}" for owner in ("", "_base_.")
    ]
    if all(isinstance(part, str) for part in key):
        statements.insert(0, f"{key[0]} = {literal(nested(key[1:], value), quote, True)}")
    if len(key) == 2 and str(key[1]).isidentifier():  # a new dict, since another name may share it
        statements.append(f"{key[0]} = dict({key[0]}, {key[1]}={literal(value, quote, True)})")
    for statement in statements if str(key[0]).isidentifier() else ():
        new = f"{statement}\n" if text.endswith(("\n", "\r")) else f"\n{statement}"
        yield [Splice(len(text), len(text), new)]


def nested(key: KeyPath, value: object) -> object:
    return {key[0]: nested(key[1:], value)} if key else value


def _items(source: Source, node: ast.Call | ast.Dict) -> list[tuple[str, int, int]]:
    """The name, the start and the end of each argument or item."""
    if isinstance(node, ast.Call):
        parts: list[ast.AST] = [*node.args, *node.keywords]
        spans = [(getattr(p, "arg", None) or "", source.start(p), source.end(p)) for p in parts]
        return sorted(spans, key=lambda span: span[1])
    return [
        (str(getattr(key, "value", "")), source.start(key or value), source.end(value))
        for key, value in zip(node.keys, node.values, strict=True)
    ]

"""Where a script joins texts that it has cut one by one, so that a sample may exceed the cap."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Collection

from gpufit.documents.python.interpreter import Interpreter
from gpufit.documents.python.values import Call, Foreign, Record, Value, sources_of, unknown

_IDS = re.compile(r"(\b|_)(ids|tokens)\b")
_JOINERS = ("cat", "concat", "concatenate", "hstack", "chain")


def first_join(code: Interpreter, cuts: Collection[Call]) -> ast.AST | None:
    """The first expression that joins two lists of tokens, of those that `cuts` return."""
    joins = [*code.joins, *(_as_join(call) for call in code.calls if call.short_name in _JOINERS)]
    tokens = _holding_tokens(joins, cuts)
    by_value = (join.node for join in joins if sum(part in tokens for part in join.inputs) > 1)
    names = {call.function for call in cuts} - {""}
    functions = dict.fromkeys(scope.node for scope in code.scopes if scope.name in names)
    nodes = (node for function in functions if function for node in ast.walk(function))
    by_name = (node for node in nodes if _ids_in_sum(code, node) > 1)
    return next(by_value, None) or next(by_name, None)


def _as_join(call: Call) -> Value:
    given = call.arguments.positional
    return unknown(call.node, [item for value in given for item in _items(value) or [value]])


def _items(value: Value) -> list[Value]:
    return list(value.content.entries.values()) if isinstance(value.content, Record) else []


def _holding_tokens(joins: list[Value], cuts: Collection[Call]) -> set[Value]:
    """Those of the values behind the joins that come from a cut, other than by its length."""
    users: dict[Value, list[Value]] = defaultdict(list)
    waiting, found = [], set()
    for value in sources_of(joins):
        if isinstance(value.content, Foreign) and value.content.owner in cuts:
            waiting.append(value)
        elif not _is_a_length(value.node):
            for source in [value.copied] if value.copied else [*value.inputs, *_items(value)]:
                users[source].append(value)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += users[value]
    return found


def _is_a_length(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "len"


def _ids_in_sum(code: Interpreter, node: ast.AST) -> int:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _ids_in_sum(code, node.left) + _ids_in_sum(code, node.right)
    is_variable = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
    return int(is_variable and bool(_IDS.search(code.source.of(node))))

"""The options that a script gives to argparse, click or absl. All its parsers count as one."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from gpufit.documents.python.memory import Memory
from gpufit.documents.python.operators import FUNCTIONS, apply, truth
from gpufit.documents.python.values import (
    Arguments,
    Call,
    Foreign,
    Record,
    Table,
    Value,
    made_by,
    merged,
    unknown,
)

_SWITCHES = {"store_true": True, "store_false": False}
_MOST_CHOICES = 100_000


class Declared(NamedTuple):
    flags: tuple[str, ...]
    node: ast.AST
    sets: object | None
    choices: tuple[object, ...]  # none if it takes any value


class Parsers:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.declared: dict[str, Declared] = {}
        self.defaults = Table(of_variables=True)
        self.namespaces: dict[Record, Table] = {}  # from parse_args, with their defaults
        self.followed: set[ast.AST] = set()  # the calls of add_argument
        self.receivers: set[Call | None] = set()  # what made the parsers that were used
        self.is_plain = True  # every option's name is known

    def owns(self, table: Table) -> bool:
        return table is self.defaults

    def add_argument(self, arguments: Arguments, node: ast.AST) -> None:
        self.followed.add(node)
        given = arguments.keywords
        names = [value.content for value in arguments.positional]
        dest = given["dest"].content if "dest" in given else _dest(names)
        is_named = all(isinstance(name, str) for name in names)
        if arguments.rest or not is_named or not isinstance(dest, str):
            self.is_plain = False
            return
        flags = tuple(name for name in names if name.startswith("-"))
        sets, default = _switch_value(given), _default(given, flags, node)
        if earlier := self.declared.get(dest):
            # Of the two switches --x and --no-x, the first gives the default.
            is_other_switch = earlier.flags != flags and sets is not None
            if is_other_switch and dest in self.defaults:
                return
            default = merged([self.defaults.get(dest, default), default])
        elif "default" not in given:
            default = self.defaults.get(dest, default)
        self.declared[dest] = Declared(flags, node, sets, _choices(given.get("choices")))
        self._memory.write(self.defaults, dest, default)

    def add_click_option(self, arguments: Arguments, node: ast.AST) -> Record:
        """Returns the keyword that click passes to the decorated function."""
        texts = [value.content for value in arguments.positional if isinstance(value.content, str)]
        names = [text.partition("/")[0] for text in texts]  # --amp/--no-amp
        dest = _dest([name for name in names if name.isidentifier()] or names) or ""
        default = _default(arguments.keywords, names, node)
        self._memory.write(self.defaults, dest, default)
        return Record("option", {dest: default})

    def set_defaults(self, arguments: Arguments) -> None:
        if arguments.rest:
            for dest in list(self.defaults):
                self._memory.write(self.defaults, dest, unknown(inputs=[arguments.rest]))
        for dest, value in arguments.keywords.items():
            self._memory.write(self.defaults, dest, value)

    def parse(self, arguments: Arguments, node: ast.AST) -> Value:
        """The namespace with the defaults, unless the call itself gives the words to parse."""
        namespace = Record("object", self.defaults)
        words = arguments.get("args", at=0)
        if words and truth(words):
            self._memory.forget(namespace, unknown(node))
        self.namespaces[namespace] = Table(self.defaults)
        return Value(namespace, node)


def _dest(names: Sequence[object]) -> str | None:
    texts = [name for name in names if isinstance(name, str)]
    longest = [name for name in texts if name.startswith("--")] or texts
    return longest[0].lstrip("-").replace("-", "_") if longest else None


def _choices(given: Value | None) -> tuple[object, ...]:
    """Those of a list or a range, if they are all known."""
    if (call := made_by(given)) and call.name == "range":
        bounds = [value.content for value in call.arguments.all()]
        is_known = len(bounds) in (1, 2, 3) and all(type(bound) is int for bound in bounds)
        return tuple(range(*bounds)[:_MOST_CHOICES]) if is_known and bounds[2:] != [0] else ()
    items = given.content.items() if given and isinstance(given.content, Record) else None
    is_known = all(item.is_scalar for item in items or ())
    return tuple(item.content for item in items or () if is_known)


def _switch_value(given: dict[str, Value]) -> object | None:
    action = given["action"].content if "action" in given else None
    if isinstance(action, Foreign) and action.name.endswith("BooleanOptionalAction"):
        return True
    if action == "store_const" and "const" in given and given["const"].is_scalar:
        constant: object = given["const"].content
        return constant
    return _SWITCHES.get(action) if isinstance(action, str) else None


def _default(given: dict[str, Value], flags: Sequence[str], node: ast.AST) -> Value:
    default, declaration = given.get("default"), [Value(None, node)]
    is_required = "required" in given and truth(given["required"]) is not False
    if is_required or not (flags or "nargs" in given):
        return unknown(inputs=declaration)
    if default is None:
        action = given["action"].content if "action" in given else None
        return Value(not _SWITCHES[action] if action in _SWITCHES else None, inputs=declaration)
    if isinstance(default.content, str) and "type" in given:
        convert = FUNCTIONS.get(getattr(given["type"].content, "name", ""))
        if convert and convert is not str:
            return Value(apply(convert, default), default.node, [default])
    return default

"""The shell's own statements that change what a script knows: assignments, `cd`, `shift`..."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tree_sitter import Node

from gpufit.documents.shell.expansion import Expander, joined
from gpufit.documents.shell.words import Word, as_array, items_of, unknown

_ASSIGNMENT = re.compile(r"\s*([A-Za-z_]\w*)\s*([-+*/]?)=(?!=)(.*)", re.S)


def assign(node: Node, expander: Expander) -> str:
    """Carries out an assignment, and returns the variable's name."""
    target, given = node.child_by_field_name("name"), node.child_by_field_name("value")
    name, is_item, _ = expander.code.of(target).partition("[")
    old = expander.scope.variables.get(name, Word())
    is_added = any(child.type == "+=" for child in node.children)
    if given and given.type == "array":
        nodes = [child for child in given.named_children if child.type != "comment"]
        value = as_array([*(items_of(old) if is_added else []), *expander.words(nodes)])
    else:
        value = Word((*(old.pieces if is_added else ()), *expander.value(given).pieces))
    expander.scope.variables[name] = unknown(f"{old.text[:100]} {value.text}") if is_item else value
    return name


def declare(keyword: str, name: str, expander: Expander) -> None:
    scope = expander.scope
    if keyword == "unset":
        scope.variables.pop(name, None)
    elif keyword == "export":
        scope.exported.add(name)
    elif keyword == "local":
        scope.local.add(name)


def evaluate(expression: str, expander: Expander) -> bool | None:
    """Carries out `((...))` or `let`, and returns its outcome if that is known."""
    variables = expander.scope.variables
    if assignment := _ASSIGNMENT.fullmatch(expression):
        name, sign, given = assignment.groups()
        variables[name] = expander.calculation(f"{name}{sign}({given})" if sign else given)
        return None
    for name in re.findall(r"(\w+)(?:\+\+|--)", expression):
        variables[name] = unknown(expression)
    result = expander.calculation(expression)
    return result.text != "0" if result.is_known else None


def run_builtin(words: Sequence[Word], given: Word | None, expander: Expander) -> bool:
    """Carries the command out, or returns False if it is none of these. `given` is its input."""
    scope, texts = expander.scope, [word.text for word in words]
    match texts:
        case ["cd" | "pushd", path]:
            scope.folder = joined(scope.folder, path) if words[1].is_known else "."
        case ["exit", *_]:
            scope.has_ended = True
        case ["shift", *count]:
            scope.arguments = [unknown("$@")] if count else scope.arguments[1:]
        case ["set", "--", *_]:
            scope.arguments = [*words[2:]]
        case ["let", *expressions]:
            for expression in expressions:
                evaluate(expression, expander)
        case ["read", *options]:
            for name in filter(str.isidentifier, options):
                scope.variables[name] = given if given and "-d" in options else unknown("input")
        case _:
            return texts[0] == ":"
    return True

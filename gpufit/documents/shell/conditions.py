"""The outcome of `[ ... ]`, `[[ ... ]]` and a pattern of `case`. None where only a run can tell."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from tree_sitter import Node

from gpufit.documents.shell.arithmetic import calculate
from gpufit.documents.shell.expansion import Expander
from gpufit.documents.shell.words import Word, known

_PLAIN_GLOB = re.compile(r"""([\w*,./-]|"[\w,./ -]*"|'[\w,./ -]*')+""")
_COMPARISONS = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}


def outcome(node: Node, expander: Expander) -> bool | None:
    operands = [child for child in node.named_children if child.type != "test_operator"]
    sign = expander.code.of(node.child_by_field_name("operator"))
    match node.type, sign, operands:
        case "test_command" | "parenthesized_expression", _, [inner]:
            return outcome(inner, expander)
        case "unary_expression", "!", [inner]:
            return negated(outcome(inner, expander))
        case "unary_expression", "-z" | "-n", [operand]:
            value = expander.value(operand)
            return (not value.text) == (sign == "-z") if value.is_known else None
        case "binary_expression", "&&" | "-a" | "||" | "-o", [left, right]:
            return combined(outcome(left, expander), sign, outcome(right, expander))
        case "binary_expression", "=" | "==", [left, right] if _asks_for_option(
            left, right, expander
        ):
            return False
        case "binary_expression", "==" | "!=", [left, *right] if glob := _glob(right, expander):
            result = matches(expander.value(left), glob)
            return result if sign == "==" else negated(result)
        case "binary_expression", _, [left, right] if "expression" not in left.type + right.type:
            return _compared(expander.value(left), sign, expander.value(right))
    return None


def _asks_for_option(left: Node, right: Node, expander: Expander) -> bool:
    """As in `[ "$1" = --debug ]`, of a script that is given no arguments."""
    is_argument = expander.code.of(left).strip('"${}').isdecimal() and not expander.scope.arguments
    return is_argument and expander.value(right).text.startswith("-")


def _glob(nodes: list[Node], expander: Expander) -> Word | None:
    """The pattern that the nodes make, if it is one as plain as `*","*` in double brackets."""
    text, test = "".join(map(expander.code.of, nodes)), nodes[0].parent if nodes else None
    while test and test.type != "test_command":
        test = test.parent
    is_plain = "*" in text and _PLAIN_GLOB.fullmatch(text)
    is_pattern = is_plain and expander.code.of(test).startswith("[[")
    return known(re.sub("[\"']", "", text)) if is_pattern else None


def negated(result: bool | None) -> bool | None:
    return None if result is None else not result


def combined(left: bool | None, sign: str, right: bool | None) -> bool | None:
    decisive = sign in ("||", "-o")
    if decisive in (left, right):
        return decisive
    return None if None in (left, right) else not decisive


def matches(value: Word, pattern: Word) -> bool | None:
    if pattern.text == "*":
        return True
    return fnmatchcase(value.text, pattern.text) if value.is_known and pattern.is_known else None


def _compared(left: Word, sign: str, right: Word) -> bool | None:
    if not (left.is_known and right.is_known):
        return None
    if sign in _COMPARISONS:
        result = calculate(f"{left.text} {_COMPARISONS[sign]} {right.text}")
        return None if result is None else bool(result)
    # Whether `*` is a pattern depends on the quotes and on the kind of bracket.
    if sign not in ("=", "==", "!=") or (left.text != right.text and matches(left, right)):
        return None
    return (left.text == right.text) == (sign != "!=")

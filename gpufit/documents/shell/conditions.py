"""The outcome of `[ ... ]`, `[[ ... ]]` and a pattern of `case`. None where only a run can tell."""

from __future__ import annotations

from fnmatch import fnmatchcase

from tree_sitter import Node

from gpufit.documents.shell.arithmetic import calculate
from gpufit.documents.shell.expansion import Expander
from gpufit.documents.shell.words import Word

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
        case "binary_expression", _, [left, right] if "expression" not in left.type + right.type:
            return _compared(expander.value(left), sign, expander.value(right))
    return None


def _asks_for_option(left: Node, right: Node, expander: Expander) -> bool:
    """As in `[ "$1" = --debug ]`, of a script that is given no arguments."""
    is_argument = expander.code.of(left).strip('"${}').isdecimal() and not expander.scope.arguments
    return is_argument and expander.value(right).text.startswith("-")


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

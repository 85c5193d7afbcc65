"""The shell's arithmetic on whole numbers, as far as scripts use it for their sizes."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable

_LARGEST = 2**63
_LONGEST = 500
_OF_NUMBERS = re.compile(r"(?!.*\d\s*\()[-+*/%()<>=!0-9\s]+", re.S)


def _quotient(dividend: int, divisor: int) -> int:
    """The shell rounds towards zero."""
    size = abs(dividend) // abs(divisor)
    return size if (dividend < 0) == (divisor < 0) else -size


_OPERATIONS: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _quotient,
    ast.Mod: lambda dividend, divisor: dividend - divisor * _quotient(dividend, divisor),
    ast.Pow: lambda base, power: base ** range(64).index(power),
    ast.LShift: lambda number, places: number << range(64).index(places),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def calculate(expression: str) -> int | None:
    """The value of an expression of numbers alone, or None if it is anything else.

    Python's grammar gives these operators the shell's precedence, except for a sign before a power.
    """
    if len(expression) > _LONGEST or not _OF_NUMBERS.fullmatch(expression):
        return None
    try:
        return _value(ast.parse(" ".join(expression.split()), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(value=int(number)):
            value = number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            value = -number
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            value = int(_OPERATIONS[type(sign)](_value(left), _value(right)))
        case _:
            raise ValueError(node)
    if abs(value) >= _LARGEST:
        raise ValueError(value)
    return value

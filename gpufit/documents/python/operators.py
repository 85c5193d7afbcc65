"""Python's operators and pure functions on known values, with a limit on what they may make."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from gpufit.documents.python.values import REST, SCALARS, Foreign, Function, Record, Unknown, Value
from gpufit.documents.tree import MAX_DIGITS

MAX_TEXT = 10_000
_TOO_LARGE = 10**MAX_DIGITS
_DTYPE_ALIASES = {
    "torch.half": "torch.float16",
    "torch.float": "torch.float32",
    "torch.double": "torch.float64",
}
_WIDE_FIELD = re.compile(r"\d{4}|\*|:[^{}]*\{")


def _power(base: Any, exponent: Any) -> Any:
    return base**exponent if abs(exponent) <= 1024 else None


def _product(left: Any, right: Any) -> Any:
    for text, times in ((left, right), (right, left)):
        if isinstance(text, str | list) and len(text) * times > MAX_TEXT:
            return None
    return left * right


def _remainder(left: Any, right: Any) -> Any:
    return None if isinstance(left, str) and _WIDE_FIELD.search(left) else left % right


def formatted(value: Any, layout: str) -> str | None:
    return None if _WIDE_FIELD.search(layout) else format(value, layout)


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _product,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _remainder,
    ast.Pow: _power,
    ast.LShift: lambda number, bits: number << bits if bits <= 1024 else None,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (int, float, str, bool, len, abs, min, max)},
    "round": lambda number, digits=None: round(number, digits) if abs(digits or 0) < 99 else None,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "math.sqrt": math.sqrt,
}
TEXT_METHODS = "lower upper strip lstrip rstrip split startswith endswith".split()


def apply(function: Callable[..., Any] | None, *operands: Value) -> object:
    """The content of the result, which is Unknown unless all is known and nothing goes wrong."""
    try:
        result = function(*map(_concrete, operands)) if function else None
    except (ArithmeticError, TypeError, ValueError, LookupError):
        return Unknown()
    if isinstance(result, list) and len(result) <= 100:
        return Record("list", enumerate(map(Value, result)))
    if isinstance(result, str):
        return result if len(result) <= MAX_TEXT else Unknown()
    return result if isinstance(result, int | float) and is_small(result) else Unknown()


def is_small(number: float) -> bool:
    return isinstance(number, float) or abs(number) < _TOO_LARGE


def _concrete(value: Value) -> Any:
    if value.is_scalar:
        return value.content
    items = value.content.items() if isinstance(value.content, Record) else None
    if items is None or not all(item.is_scalar for item in items):
        raise LookupError
    return [item.content for item in items]


def truth(value: Value) -> bool | None:
    content = value.content
    if isinstance(content, SCALARS):
        return bool(content)
    if isinstance(content, Record) and content.kind in ("dict", "list"):
        return None if REST in content.entries else bool(content.entries)
    return True if _is_object(content) else None


def compare(operation: ast.cmpop, left: Value, right: Value) -> object:
    is_negated = isinstance(operation, ast.IsNot | ast.NotEq | ast.NotIn)
    if isinstance(operation, ast.Is | ast.IsNot):
        is_known = left.is_scalar or _is_object(left.content) or dtype_name(left.content)
        if is_known and isinstance(right.content, bool | None):
            return (left.content is right.content) != is_negated
    dtypes = dtype_name(left.content), dtype_name(right.content)
    if isinstance(operation, ast.Eq | ast.NotEq) and all(dtypes):
        return (dtypes[0] == dtypes[1]) != is_negated
    return apply(OPERATORS.get(type(operation)), left, right)


def dtype_name(content: object) -> str | None:
    """The usual name of one of torch's floating-point types."""
    name = content.name if isinstance(content, Foreign) and not content.owner else ""
    name = _DTYPE_ALIASES.get(name, name)
    return name[6:] if re.fullmatch(r"torch\.b?float(16|32|64)", name) else None


def _is_object(content: object) -> bool:
    """Whether it is surely not None. What a class such as LoraConfig returns never is."""
    if isinstance(content, Foreign) and content.owner and not content.name:
        return content.owner.short_name.endswith(("Config", "Arguments", "from_pretrained"))
    return isinstance(content, Record | Function)

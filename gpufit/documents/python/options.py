"""The command-line options that a script defines, read from its text."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.documents.encoding import decode
from gpufit.documents.python.syntax import Source
from gpufit.documents.reading import read_limited
from gpufit.documents.values import Computed


@dataclass(frozen=True)
class Option:
    flags: tuple[str, ...]  # such as ("-b", "--batch-size"); none for a positional argument
    default: object
    line: int
    sets: object | None = None  # what a switch stores; None for an option that takes a value


@dataclass(frozen=True)
class ScriptOptions:
    options: dict[str, Option]  # by argparse's `dest`
    is_complete: bool  # the script plainly takes no others
    needs_equals: bool = False  # only --name=value is understood


def script_options(path: Path) -> ScriptOptions | None:
    """Returns None if the file is unreadable, is not Python, or defines no options."""
    try:
        source = Source(decode(read_limited(path)))
    except (GpufitError, OSError, ValueError):
        return None
    nodes = list(ast.walk(source.tree))
    if any(isinstance(n, ast.Constant) and n.value == "configurator.py" for n in nodes):
        options = dict(_constants(source))
        return ScriptOptions(options, True, needs_equals=True) if options else None
    calls = sorted((n for n in nodes if isinstance(n, ast.Call)), key=source.start)
    options = {}
    for call in calls:
        if _name(call.func) == "add_argument":
            flags = [str(_value(source, flag)) for flag in call.args]
            given = {k.arg: _value(source, k.value) for k in call.keywords if k.arg}
            dest = str(given.get("dest") or flags and flags[-1].lstrip("-").replace("-", "_"))
            sets = {"store_true": True, "store_false": False}.get(str(given.get("action")))
            default = given.get("default", None if sets is None else not sets)
            named = tuple(flag for flag in flags if flag.startswith("-"))
            options[dest] = Option(named, default, call.lineno, sets)
        elif _name(call.func) == "set_defaults":
            for keyword in call.keywords:
                if keyword.arg in options:
                    default = _value(source, keyword.value)
                    options[keyword.arg] = replace(options[keyword.arg], default=default)
    return ScriptOptions(options, False) if options else None


def _name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _value(source: Source, node: ast.expr) -> object:
    with suppress(ValueError, TypeError, RecursionError):
        return ast.literal_eval(node)
    return Computed(value=source.of(node))


def _constants(source: Source) -> Iterator[tuple[str, Option]]:
    for statement in source.tree.body:
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            name = statement.targets[0].id
            yield name, Option((f"--{name}",), _value(source, statement.value), statement.lineno)

"""The command-line options that a script defines, read from its text."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.documents.encoding import decode
from gpufit.documents.python.findings import Findings
from gpufit.documents.python.interpreter import Interpreter
from gpufit.documents.python.syntax import Source
from gpufit.documents.python.values import Call, Value, made_by
from gpufit.documents.reading import read_limited

# What may be called on a parser without giving it options that the script does not show.
_PLAIN_METHODS = """add_argument_group add_mutually_exclusive_group error exit print_help
print_usage format_help get_default""".split()
_OTHER_READERS = re.compile(r"\b(parse_known_args|HfArgumentParser|TrlParser|REMAINDER)\b")


@dataclass(frozen=True)
class Option:
    flags: tuple[str, ...]  # such as ("-b", "--batch-size"); none for a positional argument
    default: object
    line: int
    sets: object | None = None  # what a switch stores; None for an option that takes a value
    choices: tuple[object, ...] = ()  # none if it takes any value


@dataclass(frozen=True)
class ScriptOptions:
    options: dict[str, Option]  # by argparse's `dest`
    is_complete: bool  # the script plainly takes no others
    needs_equals: bool = False  # only --name=value is understood


def script_options(path: Path) -> ScriptOptions | None:
    """Returns None if the file is unreadable, is not Python, or defines no options."""
    try:
        source = Source(decode(read_limited(path)))
        found = _configurator_options(source) or _argparse_options(source)
    except (GpufitError, OSError, ValueError):
        return None
    return found if found.options else None


def _argparse_options(source: Source) -> ScriptOptions:
    code = Interpreter(source).run()
    parsers = code.parsers
    defaults = _plain(source, parsers.defaults)
    options = {
        dest: Option(flags, defaults.get(dest), source.line(node), sets, choices)
        for dest, (flags, node, sets, choices) in parsers.declared.items()
    }
    return ScriptOptions(options, _is_complete(code))


def _is_complete(code: Interpreter) -> bool:
    made = [call for call in code.calls if call.name == "argparse.ArgumentParser"]
    parsers: set[Call | None] = set(made)
    for call in code.calls:
        if call.owner in parsers and not call.is_assignment:
            if call.name not in _PLAIN_METHODS:
                return False
            parsers.add(call)
        elif call not in made and not parsers.isdisjoint(map(made_by, call.arguments.all())):
            return False
    inherited = [call.arguments.get("parents") for call in made]
    parents = [p for v in inherited if v for p in getattr(v.content, "entries", {0: v}).values()]
    written = sum(getattr(node, "attr", None) == "add_argument" for node in code.source.nodes)
    return (
        code.parsers.is_plain
        and len(code.parsers.followed) == written
        and bool(code.parsers.namespaces)
        and parsers.issuperset([*map(made_by, parents), *code.parsers.receivers])
        and not _OTHER_READERS.search(code.source.text)
    )


def _configurator_options(source: Source) -> ScriptOptions | None:
    """nanoGPT's configurator.py lets --name=value replace any constant that is set above it."""
    for count, statement in enumerate(source.tree.body if "configurator.py" in source.text else ()):
        match statement:
            case ast.Expr(ast.Call(ast.Name("exec"))) if "configurator.py" in source.of(statement):
                code = Interpreter(source)
                code.execute(source.tree.body[:count])
                variables = {k: v for k, v in code.module.variables.items() if v.node}
                defaults = _plain(source, variables)
                options = {
                    name: Option((f"--{name}",), defaults[name], source.line(value.node))
                    for name, value in variables.items()
                    if name != "config_keys" and not name.startswith("_")
                }
                return ScriptOptions(options, is_complete=True, needs_equals=True)
    return None


def _plain(source: Source, values: dict[str, Value]) -> dict[str, object]:
    found = Findings(source)
    found.entries.update(values)
    return found.data()

"""The `!` lines as the shell gets them, once IPython has filled in `$name` and `{expression}`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cached_property

from gpufit.core.errors import GpufitError
from gpufit.documents.notebook import magics
from gpufit.documents.notebook.cells import Cell
from gpufit.documents.notebook.magics import Field, Line
from gpufit.documents.notebook.notebook import python_script
from gpufit.documents.python.interpreter import Interpreter
from gpufit.documents.python.splices import replacing
from gpufit.documents.python.syntax import Source, parse_tree
from gpufit.documents.python.values import Foreign, Value, merged, sources_of, unknown

# As in IPython's DollarFormatter. `$$`, `{{` and `}}` each stand for one character.
_FIELD = re.compile(r"\{\{|\}\}|\$\$(?=[\w.])|\$(?P<name>[\w.]+)|\{(?P<code>[^{}]*)\}")
_STAND_IN = "__shell__"  # a call of this takes the place of a command, to evaluate its fields

Command = list[tuple[int, re.Match[str]]]  # its fields, each with the index of its line


class Substitution:
    """`lines` are the shell's lines of each cell, with the fields filled in."""

    def __init__(self, text: str, cells: list[Cell]) -> None:
        self.lines = {cell: magics.shell_lines(cell.source) for cell in cells}
        self._values: dict[Field, Value] = {}
        commands = [
            (cell, indexes[0], fields)
            for cell, lines in self.lines.items()
            for indexes in magics.commands(cell.source)
            if (fields := _fields_of(lines, indexes))
        ]
        if not commands:
            return
        python = {cell: magics.python_lines(cell.source) for cell in cells}
        for number, (cell, first, fields) in enumerate(commands):
            python[cell][first] = _stand_in(python[cell][first], number, fields)
        self._script = python_script(text, python)[0]
        self._code = Interpreter(Source(self._script.text, self._script)).run()
        passes: dict[object, list[list[Value]]] = {}
        for call in self._code.calls:
            if call.name == _STAND_IN and (given := call.arguments.all()):
                passes.setdefault(given[0].content, []).append(given[1:])
        for number, (cell, _, fields) in enumerate(commands):
            values = [merged(column) for column in zip(*passes.get(number, []), strict=False)]
            self._fill(self.lines[cell], fields, values or [unknown() for _ in fields])

    def _fill(self, lines: list[Line], fields: Command, values: list[Value]) -> None:
        pairs = list(zip(fields, values, strict=False))
        if any(value.content == Foreign(_code_of(match)) for (_, match), value in pairs):
            return  # IPython leaves the whole command alone if a name is not defined, as in $HOME
        for (index, match), value in pairs:
            line, new = lines[index], _text_of(match, value)
            at = match.start() + len(line.text) - len(match.string)
            field = Field(at, at + len(new), len(match[0]), len(self._values))
            text = line.text[:at] + new + line.text[at + len(match[0]) :]
            lines[index] = Line(text, line.start, (*line.fields, field))
            self._values[field] = value

    def with_constant(self, field: Field, new: object) -> Iterator[str]:
        """Notebooks in which the field has a new value, by a constant that Python does not use."""
        value = self._values[field]
        for node in value.trail() if value.is_scalar else ():
            if node not in self._kept:
                yield self._script.with_edit(replacing(self._code.source, node, new))

    @cached_property
    def _kept(self) -> set[ast.AST | None]:
        """The expressions that the Python code uses too, and those that only stand for fields."""
        code, used = self._code, [*self._code.uses]
        nodes: set[ast.AST | None] = set()
        for call in code.calls:
            if call.name == _STAND_IN:
                nodes.update(ast.walk(call.node))
            else:
                used += call.arguments.all()
        return nodes | {value.node for value in sources_of(used)}


def _fields_of(lines: list[Line], indexes: list[int]) -> Command:
    """None, if one of them is not an expression: IPython then leaves the command as it is."""
    fields, quotes = [], sum(lines[index].text.count("'") for index in indexes)
    for index in indexes:
        text = lines[index].text
        for match in _FIELD.finditer(text):
            is_quoted = (quotes - text.count("'", 0, match.start())) % 2
            if not (is_quoted and match[0].startswith("$")):
                fields.append((index, match))
        quotes -= text.count("'")
    return fields if all(_is_expression(_code_of(match)) for _, match in fields) else []


def _code_of(match: re.Match[str]) -> str:
    return repr(match[0][0]) if match.lastgroup is None else match[match.lastgroup].strip()


def _is_expression(code: str) -> bool:
    try:
        return bool(code) and len(parse_tree(f"{code}\nf(({code}))").body) == 2
    except GpufitError:
        return False


def _stand_in(line: Line, number: int, fields: Command) -> Line:
    """A line that is not commented out is inside a string, and is no command."""
    if not (escape := re.match(r"([ \t]*)(pass  )?# ", line.text)):
        return line
    given = ", ".join(f"({_code_of(match)})" for _, match in fields)
    return Line(f"{escape[1]}{_STAND_IN}({number}, {given})\n", line.start)


def _text_of(match: re.Match[str], value: Value) -> str:
    """To the shell's reader, `$(...)` is a value that only a run could settle."""
    if value.is_scalar and str(value.content).isprintable():
        return str(value.content)
    return f"$({re.sub(r'[^A-Za-z0-9_.]+', '_', _code_of(match)).strip('_')})"

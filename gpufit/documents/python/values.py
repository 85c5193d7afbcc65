"""What is known of a program's values without running it, and where each of them came from."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

from gpufit.documents.tree import MAX_DEPTH, too_deep

SCALARS = (str, int, float, type(None))
REST = object()
"""The key of an entry which says that a record may hold more than is known."""

clock = count()


class Value:
    """`content` is a scalar, a Record, a Function, something Foreign or an Unknown.

    Writing a literal in place of `node` would set it. The node may only pass on the value
    that it has `copied`, as a variable does, or work it out from `inputs`.
    """

    __slots__ = ("content", "copied", "inputs", "node", "origin")

    def __init__(
        self,
        content: Any,
        node: ast.AST | None = None,
        inputs: Iterable[Value] = (),
        copied: Value | None = None,
    ) -> None:
        self.content = content
        self.node = node
        self.inputs = tuple(inputs)
        self.copied = copied
        self.origin: Value = copied.origin if copied else self

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.content, SCALARS)

    def passed_on(self, node: ast.AST) -> Value:
        return Value(self.content, node, copied=self)

    def trail(self) -> list[ast.AST]:
        """The expressions that the value has come through, from its origin to here."""
        nodes, value = [], self
        while True:
            if value.node:
                nodes.append(value.node)
            if not value.copied:
                return nodes[::-1]
            value = value.copied

    def written_at(self) -> ast.AST | None:
        """The expression to show for it."""
        value = self
        while not (trail := value.trail()) and value.origin.inputs:
            value = value.origin.inputs[-1]
        return trail[0] if trail else None


class Unknown:
    """Only running the code could tell. It is one of `options`, if there are any."""

    def __init__(self, options: Sequence[Value] = ()) -> None:
        self.options = options


class Table(dict[Any, Value]):
    """Variables, attributes or items. A variable that is read must have been set before."""

    def __init__(self, entries: Any = (), *, of_variables: bool = False) -> None:
        super().__init__(entries)
        self.born = next(clock)
        self.of_variables = of_variables


class Record:
    """A dict, a list, a class of the file's own, an object, or an option of click."""

    def __init__(
        self,
        kind: Literal["dict", "list", "class", "object", "option"],
        entries: Any = (),
        node: ast.AST | None = None,
        bases: Sequence[object] = (),
    ) -> None:
        self.kind = kind
        self.entries = Table(entries)
        self.node = node
        self.bases = bases  # of an object: its class
        self.name = ""  # of a class, or of the first variable that held it

    def lineage(self) -> list[Record]:
        """Itself, and then the classes of the file's own that it takes attributes from."""
        found = [self]
        for record in found:
            found += [b for b in record.bases if isinstance(b, Record) and b not in found]
            if len(found) > MAX_DEPTH:
                raise too_deep(None)
        return found

    def foreign_bases(self) -> list[str]:
        bases = (base for record in self.lineage() for base in record.bases)
        return [base.name for base in bases if isinstance(base, Foreign) and base.name != "object"]

    def get(self, key: object) -> Value | None:
        return next((r.entries[key] for r in self.lineage() if key in r.entries), None)

    def flattened(self) -> dict[Any, Value]:
        return {k: v for record in self.lineage()[::-1] for k, v in record.entries.items()}

    def items(self) -> list[Value] | None:
        """The items of a list, if they are all known."""
        is_known = self.kind == "list" and REST not in self.entries
        return list(self.entries.values()) if is_known else None


class Scope:
    def __init__(self, parent: Scope | None = None, node: ast.AST | None = None) -> None:
        self.variables = Table(of_variables=True)
        self.parent = parent
        self.node = node  # of its function
        self.name: str = getattr(node, "name", "")
        self.shared: dict[str, Scope] = {}  # the homes of its global and nonlocal names

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def get(self, name: str) -> Value | None:
        start = self.shared.get(name, self)
        return next((s.variables[name] for s in start.chain() if name in s.variables), None)


class Arguments:
    def __init__(
        self,
        positional: Sequence[Value] = (),
        keywords: dict[str, Value] | None = None,
        rest: Value | None = None,  # *args or **kwargs that are not known
    ) -> None:
        self.positional = positional
        self.keywords = keywords or {}
        self.rest = rest

    def all(self) -> list[Value]:
        return [*self.positional, *self.keywords.values(), *filter(None, [self.rest])]

    def get(self, *names: str, at: int | None = None) -> Value | None:
        """The argument with one of these names, or else at this position."""
        if at is not None and at < len(self.positional):
            return self.positional[at]
        return next((self.keywords[name] for name in names if name in self.keywords), None)

    def followed_by(self, later: Arguments) -> Arguments:
        positional = [*self.positional, *later.positional]
        return Arguments(positional, self.keywords | later.keywords, later.rest or self.rest)


@dataclass(eq=False, repr=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Value]
    owner: Record | None = None  # the class of a method
    bound: Arguments = field(default_factory=Arguments)  # self, or those of functools.partial


@dataclass(eq=False, repr=False)
class Call:
    """A call of code that the file does not hold, or an assignment to an attribute of its."""

    name: str  # with imports resolved, or within `owner`: "torch.optim.SGD", "config.use_cache"
    node: ast.AST
    arguments: Arguments
    owner: Call | None  # that made the object whose method or attribute this is
    branch: tuple[int, ...]  # the conditions under which it happens
    is_late: bool  # it is in a function that the file itself never calls
    function: str  # that it is in
    is_assignment: bool = False
    subclass: Record | None = None  # the file's own class, which derives from `name`
    variable: str = ""  # the first that held the result
    time: int = field(default_factory=clock.__next__)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def package(self) -> str:
        """Empty where no import shows it."""
        return self.name.partition(".")[0] if "." in self.name and not self.owner else ""

    def surely_precedes(self, later: Call) -> bool:
        return self.time < later.time and later.branch[: len(self.branch)] == self.branch


@dataclass(frozen=True, repr=False)
class Foreign:
    """An imported name, the result of a Call (with no name), or an attribute of either."""

    name: str
    owner: Call | None = None

    def member(self, name: str) -> Foreign:
        return Foreign(f"{self.name}.{name}".lstrip(".")[-200:], self.owner)


def unknown(node: ast.AST | None = None, inputs: Iterable[Value] = ()) -> Value:
    return Value(Unknown(), node, inputs)


def made_by(value: Value | None) -> Call | None:
    """The call whose result this is."""
    content = value.content if value else None
    return content.owner if isinstance(content, Foreign) and not content.name else None


def possibilities(value: Value) -> Sequence[Value]:
    is_choice = isinstance(value.content, Unknown) and value.content.options
    return value.content.options if is_choice else [value]


def merged(values: Sequence[Value]) -> Value:
    """The value that is one of these."""
    first = values[0]
    node = first.node if all(value.node is first.node for value in values) else None
    if not all(_is_same(value, first) for value in values):
        options = dict.fromkeys(option for value in values for option in possibilities(value))
        return Value(Unknown(list(options) if len(options) < 20 else ()), node, values)
    if all(v is first or (node and v.origin.node is first.origin.node) for v in values):
        return first
    return Value(first.content, node, values)


def _is_same(one: Value, other: Value) -> bool:
    if isinstance(one.content, Unknown) and isinstance(other.content, Unknown):
        return not one.content.options and not other.content.options
    return type(one.content) is type(other.content) and bool(one.content == other.content)


def sources_of(values: Iterable[Value]) -> set[Value]:
    """These values, all that they hold, and all that any of those was worked out from."""
    found: set[Value] = set()
    opened: set[Record] = set()
    waiting = list(values)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += [value.copied] if value.copied else value.inputs
            if isinstance(value.content, Record) and value.content not in opened:
                opened.add(value.content)
                waiting += value.content.flattened().values()
    return found

"""Follow a file from top to bottom and into its own functions, without running any of it."""

from __future__ import annotations

import ast
from collections import Counter
from functools import partial

from gpufit.documents.python import library
from gpufit.documents.python.parsers import Parsers
from gpufit.documents.python.statements import Frame, Statements
from gpufit.documents.python.syntax import Source
from gpufit.documents.python.values import (
    REST,
    Arguments,
    Foreign,
    Function,
    Record,
    Scope,
    Value,
    merged,
    possibilities,
    unknown,
)
from gpufit.documents.tree import too_deep

MAX_CALLS = 30  # of one function
MAX_CALL_DEPTH = 12

# A library calls these on the datasets and collators that it is given.
_DATA_METHODS = ("__getitem__", "__iter__", "__call__")
_RECORD_BASES = ("BaseModel", "BaseSettings", "NamedTuple")
# An object of a subclass of these counts as the library's own.
_LIBRARY_BASES = ("Trainer", "TrainingArguments", "SFTConfig", "DPOConfig", "GRPOConfig")


class Interpreter(Statements):
    """`is_ampere` is what the code finds if it asks whether the GPU has bf16."""

    def __init__(self, source: Source, is_ampere: bool = True) -> None:
        super().__init__(source)
        self.is_ampere = is_ampere
        self.asks_about_gpu = False
        self.asks_about_processes = False
        self.parsers = Parsers(self.memory)
        self.objects: list[Record] = []  # of the file's own classes
        self.scopes: list[Scope] = []  # of the functions that were followed
        self.results: dict[ast.AST | None, list[Value]] = {}  # by function
        self._entered: Counter[ast.AST] = Counter()
        self._stack: list[tuple[Function, Scope]] = []

    def run(self) -> Interpreter:
        try:
            self.execute(self.source.tree.body)
            self._follow_the_uncalled()
        except RecursionError:
            raise too_deep(None) from None
        return self

    def _follow_the_uncalled(self) -> None:
        """They may be entry points, or use a constant. What they change is taken back."""
        self.is_late = True
        if all(self._entered[function.node] for function in self.functions):
            return
        named = {getattr(n, "id", None) or getattr(n, "attr", None) for n in self.source.nodes}
        self.functions.sort(key=lambda function: getattr(function.node, "name", "") in named)
        for function in self.functions:  # which grows by those that are defined in others
            if not self._entered[function.node]:
                mark = self.memory.mark()
                self._follow_alone(function)
                self.memory.join([self.memory.take_back(mark)], self.parsers.owns)

    def _follow_alone(self, function: Function) -> None:
        if not function.owner:
            self.enter(function, Arguments())
            return
        made = (made for made in reversed(self.objects) if function.owner in made.lineage())
        this = next(made, None) or self._new_object(function.owner, Arguments(), None)
        if not self._entered[function.node]:
            self.enter(function, Arguments([Value(this)]))

    def on_compare(self, node: ast.Compare) -> Value:
        value = super().on_compare(node)
        if len(node.ops) == 1:
            answer = library.compare_generation(self, node.ops[0], *value.inputs)
            return value if answer is None else Value(answer, node)
        return value

    def on_call(self, node: ast.Call) -> Value:
        if not isinstance(node.func, ast.Attribute):
            return self.call(self.evaluate(node.func), self._arguments(node), node)
        owner, name = self.evaluate(node.func.value), node.func.attr
        arguments, results = self._arguments(node), []

        def call_on(option: Value) -> None:
            results.append(self._call_method(option, name, arguments, node))

        if len(options := possibilities(owner)) == 1:
            return self._call_method(owner, name, arguments, node)
        self.either([partial(call_on, option) for option in options])
        return merged(results)

    def _call_method(self, owner: Value, name: str, arguments: Arguments, node: ast.Call) -> Value:
        if name == "extend":
            self.joins.append(unknown(node, [owner, *arguments.all()]))
        if result := library.call_method(self, owner, name, arguments, node):
            return result
        method = self.attribute(owner, name, node.func)
        if isinstance(method.content, Foreign | Function | Record):
            return self.call(method, arguments, node)
        self.uses += method.inputs
        return self.call(Value(Foreign(f"?.{name}")), arguments, node)

    def _arguments(self, node: ast.Call) -> Arguments:
        positional: list[Value] = []
        keywords: dict[str, Value] = {}
        rest: list[Value] = []
        for part in node.args:
            is_spread = isinstance(part, ast.Starred)
            value = self.evaluate(part.value if isinstance(part, ast.Starred) else part)
            items = value.content.items() if isinstance(value.content, Record) else None
            if rest or (is_spread and items is None):
                rest.append(value)
            else:
                positional += (items or []) if is_spread else [value]
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg:
                keywords[keyword.arg] = value
                continue
            entries = (
                value.content.flattened() if isinstance(value.content, Record) else {REST: value}
            )
            keywords |= {key: item for key, item in entries.items() if isinstance(key, str)}
            if REST in entries:
                rest.append(Value(None, keyword, [entries[REST]]))
        self.spend(len(positional) + len(keywords))
        return Arguments(positional, keywords, unknown(inputs=rest) if rest else None)

    def call(self, callee: Value, arguments: Arguments, node: ast.AST) -> Value:
        content = callee.content
        if isinstance(content, Function):
            return self.enter(content, arguments).passed_on(node)
        if isinstance(content, Record) and content.kind == "class":
            return self._instantiate(content, arguments, node)
        if not isinstance(content, Foreign):
            self.uses.append(callee)
            content = Foreign("?")
        if result := library.call_function(self, content, arguments, node):
            return result
        for value in arguments.all():
            if isinstance(value.content, Function):
                self._may_call(value.content, _callback_arguments(arguments))
        return Value(Foreign("", self.note(content, node, arguments)), node)

    def _may_call(self, function: Function, arguments: Arguments) -> None:
        self.either([lambda: self.enter(function, arguments) and None, lambda: None])

    def enter(self, function: Function, arguments: Arguments) -> Value:
        """Follows a function of the file's own, and returns its result."""
        node, arguments = function.node, function.bound.followed_by(arguments)
        is_recursive = any(running.node is node for running, _ in self._stack)
        if is_recursive or self._entered[node] >= MAX_CALLS or len(self._stack) >= MAX_CALL_DEPTH:
            self.uses += arguments.all()
            return unknown(inputs=arguments.all())
        self._entered[node] += 1
        outer = self.scope, self.frame, self.branch, self.depth
        self.scope, self.frame, self.depth = Scope(function.scope, node), Frame(), 0
        self.scope.variables.update(_parameters(function, arguments))
        self.scopes.append(self.scope)
        self._stack.append((function, self.scope))
        if isinstance(node, ast.Lambda):
            self.frame.results.append(self.evaluate(node.body))
        elif self.execute(node.body) != "return":
            self.frame.results.append(Value(None))
        if self.frame.first_return and len(self.frame.results) > 1:
            self.memory.blur(self.frame.first_return)
        result = merged(self.frame.results or [unknown()])
        self.results.setdefault(node, []).append(result)
        self._stack.pop()
        self.scope, self.frame, self.branch, self.depth = outer
        return result

    def on_yield(self, node: ast.Yield) -> Value:
        self.frame.results.append(self._opaque(node))
        self.uses.append(self.frame.results[-1])
        return unknown(node)

    on_yieldfrom = on_yield

    def parent_view(self) -> Record | None:
        """What super() gives: the object, with the methods of the class above."""
        function, scope = self._stack[-1] if self._stack else (None, self.scope)
        this = next(iter(scope.variables.values()), None)
        if not (function and function.owner and this and isinstance(this.content, Record)):
            return None
        view = Record("object", bases=function.owner.bases)
        view.entries = this.content.entries
        return view

    def _instantiate(self, cls: Record, arguments: Arguments, node: ast.AST) -> Value:
        for base in cls.foreign_bases():
            if base.endswith(_LIBRARY_BASES):
                fields = {k: v for k, v in cls.flattened().items() if k in _fields(cls)}
                call = self.note(Foreign(base), node, Arguments((), fields).followed_by(arguments))
                call.subclass = cls
                return Value(Foreign("", call), node)
        made = Value(self._new_object(cls, arguments, node), node)
        for name in _DATA_METHODS:
            if isinstance(method := self.attribute(made, name, node).content, Function):
                self._may_call(method, Arguments())
        return made

    def _new_object(self, cls: Record, arguments: Arguments, node: ast.AST | None) -> Record:
        made = Record("object", node=node, bases=[cls])
        self.objects.append(made)
        if not cls.get("__init__"):
            if not has_fields(cls):
                self.uses += arguments.all()
            if arguments.rest:
                self.memory.forget(made, arguments.rest)
            made.entries.update(zip(_fields(cls), arguments.positional, strict=False))
            made.entries.update(arguments.keywords)
        for name, given in (("__init__", arguments), ("__post_init__", Arguments())):
            if (method := cls.get(name)) and isinstance(method.content, Function):
                self.enter(method.content, Arguments([Value(made)]).followed_by(given))
        return made


def has_fields(cls: Record) -> bool:
    """Whether it is a dataclass, or of the same kind."""
    decorators = [d for record in cls.lineage() for d in getattr(record.node, "decorator_list", ())]
    is_decorated = any("dataclass" in ast.dump(decorator) for decorator in decorators)
    return is_decorated or any(base.endswith(_RECORD_BASES) for base in cls.foreign_bases())


def _fields(cls: Record) -> list[str]:
    statements = [s for record in cls.lineage()[::-1] for s in getattr(record.node, "body", ())]
    targets = [s.target for s in statements if isinstance(s, ast.AnnAssign)]
    return list(dict.fromkeys(target.id for target in targets if isinstance(target, ast.Name)))


def _callback_arguments(arguments: Arguments) -> Arguments:
    """What is handed on to a function by Dataset.map, or by launchers such as Accelerate's."""
    keywords, positional = arguments.get("fn_kwargs"), arguments.get("args")
    if keywords and isinstance(keywords.content, Record):
        return Arguments((), dict(keywords.content.entries), keywords.content.get(REST))
    is_given_more = keywords or positional or len(arguments.positional) > 1
    return Arguments(rest=unknown() if is_given_more else None)


def _parameters(function: Function, arguments: Arguments) -> dict[str, Value]:
    declared = function.node.args
    ordered = [name.arg for name in (*declared.posonlyargs, *declared.args)]
    names = [*ordered, *(name.arg for name in declared.kwonlyargs)]
    defaults = {} if arguments.rest else function.defaults
    given = defaults | arguments.keywords | dict(zip(ordered, arguments.positional, strict=False))
    values = {name: given.get(name) or unknown() for name in names}
    more = {REST: arguments.rest} if arguments.rest else {}
    if declared.vararg:
        extra = dict(enumerate(arguments.positional[len(ordered) :]))
        values[declared.vararg.arg] = Value(Record("list", {**extra, **more}))
    if declared.kwarg:
        others = {name: v for name, v in arguments.keywords.items() if name not in names}
        values[declared.kwarg.arg] = Value(Record("dict", {**others, **more}))
    return values

"""What statements do to the variables. A branch that cannot be decided is followed both ways."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from gpufit.documents.python.expressions import Expressions
from gpufit.documents.python.memory import Mark
from gpufit.documents.python.syntax import Source
from gpufit.documents.python.values import (
    Arguments,
    Foreign,
    Function,
    Record,
    Scope,
    Value,
    clock,
    made_by,
    merged,
    possibilities,
    unknown,
)

Ending = Literal["return", "break", "raise"] | None


class Frame:
    """One call of a function."""

    def __init__(self) -> None:
        self.results: list[Value] = []
        self.first_return: Mark | None = None


class Statements(Expressions):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.frame = Frame()
        self.functions: list[Function] = []
        self.classes: list[Record] = []
        self._class_scopes: dict[Scope, Record] = {}

    def execute(self, body: Sequence[ast.stmt]) -> Ending:
        for statement in body:
            self.spend(1)
            handler = getattr(self, f"on_{type(statement).__name__.lower()}", self._other)
            ending: Ending = handler(statement)
            if ending:
                return ending
        return None

    def either(self, arms: Sequence[Callable[[], Any]]) -> Ending:
        branch, own = self.branch, self.scope.variables
        endings, outcomes = [], []
        for arm in arms:
            mark, self.branch = self.memory.mark(), (*branch, next(clock))
            had_returned = self.frame.first_return
            ending = arm()
            outcome = self.memory.take_back(mark)
            self.spend(5 + len(outcome))
            if self.frame.first_return and not had_returned:
                self.frame.first_return = mark
            if ending != "raise":
                endings.append(ending)
                outcomes.append(outcome)
        # An arm that has returned no longer bears on the function's own variables.
        going_on = [o for o, ending in zip(outcomes, endings, strict=True) if ending != "return"]
        self.memory.join(outcomes, lambda table: table is not own)
        self.memory.join(going_on, lambda table: table is own)
        self.branch = (*branch, next(clock)) if self.frame.first_return else branch
        return endings[0] if len(set(endings)) == 1 else None

    def _arm(self, body: Sequence[ast.stmt]) -> Ending:
        """Only here does an error end a block: elsewhere it may be about a missing option."""
        ending = self.execute(body)
        return "raise" if body and _stops_the_program(body[-1]) else ending

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Attribute):
            self.store(self.evaluate(target.value), Value(target.attr), value, target)
        elif isinstance(target, ast.Subscript):
            self.store(self.evaluate(target.value), self.evaluate(target.slice), value, target)
        elif isinstance(target, ast.Starred):
            self.assign(target.value, unknown(inputs=[value]))
        elif isinstance(target, ast.Tuple | ast.List):
            for part, item in zip(target.elts, _unpacked(value, len(target.elts)), strict=True):
                self.assign(part, item)

    def bind(self, name: str, value: Value) -> None:
        if isinstance(value.content, Record):
            value.content.name = value.content.name or name
        elif call := made_by(value):
            call.variable = call.variable or name
        self.memory.write(self.scope.shared.get(name, self.scope).variables, name, value)

    def store(self, owner: Value, key: Value, value: Value, node: ast.AST) -> None:
        content = owner.content
        self.uses.append(key)
        if len(options := possibilities(owner)) > 1:
            self.either([partial(self.store, option, key, value, node) for option in options])
        elif isinstance(content, Record):
            if key.is_scalar and (content.kind != "list" or key.content in content.entries):
                self.memory.write(content.entries, key.content, value)
            else:
                self.memory.forget(content, unknown(node, [value]))
        else:
            holder = content if isinstance(content, Foreign) else Foreign("?")
            member = holder.member(str(key.content) if key.is_scalar else "?")
            self.note(member, node, Arguments([value])).is_assignment = True
            if holder is content and key.is_scalar:
                self.memory.write(self.assigned, member, value)

    def _other(self, node: ast.stmt) -> None:
        for part in ast.iter_child_nodes(node):
            if isinstance(part, ast.expr):
                self.uses.append(self.evaluate(part))

    def on_expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def on_assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def on_annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.evaluate(node.value))

    def on_augassign(self, node: ast.AugAssign) -> None:
        old, operand = self.evaluate(node.target), self.evaluate(node.value)
        if isinstance(old.content, Record) and isinstance(node.op, ast.BitOr):
            self.update(old.content, operand)
        else:
            self.assign(node.target, self.combine(node, node.op, old, operand))

    def on_delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self.assign(target, unknown(inputs=[Value(None, node)]))

    def on_import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self.bind(alias.asname or name, Value(Foreign(name)))

    def on_importfrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            imported = Foreign(f"{node.module or '?'}.{alias.name}")
            self.bind(alias.asname or alias.name, Value(imported))

    def on_global(self, node: ast.Global) -> None:
        self.scope.shared.update(dict.fromkeys(node.names, self.module))

    def on_nonlocal(self, node: ast.Nonlocal) -> None:
        for name in node.names:
            homes = (scope for scope in self.scope.chain() if name in scope.variables)
            self.scope.shared[name] = next(homes, self.scope)

    def on_return(self, node: ast.Return) -> Ending:
        self.frame.results.append(self.evaluate(node.value) if node.value else Value(None))
        self.frame.first_return = self.frame.first_return or self.memory.mark()
        return "return"

    def on_break(self, node: ast.stmt) -> Ending:
        return "break"

    on_continue = on_break

    def on_if(self, node: ast.If) -> Ending:
        is_true = self.decide(node.test)
        if is_true is None:
            return self.either([partial(self._arm, node.body), partial(self._arm, node.orelse)])
        return self.execute(node.body if is_true else node.orelse)

    def on_match(self, node: ast.Match) -> Ending:
        self.decide(node.subject)
        return self.either(
            [partial(self._arm, body) for body in [*(c.body for c in node.cases), []]]
        )

    def on_try(self, node: ast.Try) -> Ending:
        bodies = [[*node.body, *node.orelse], *(handler.body for handler in node.handlers)]
        arms = [partial(self._arm, body) for body in bodies]
        ending = self.either(arms) if node.handlers else self.execute(node.body)
        return self.execute(node.finalbody) or ending

    on_trystar = on_try

    def on_with(self, node: ast.With) -> Ending:
        for item in node.items:
            manager = self.evaluate(item.context_expr)
            if item.optional_vars:
                self.assign(item.optional_vars, unknown(inputs=[manager]))
        return self.execute(node.body)

    on_asyncwith = on_with

    def on_for(self, node: ast.For | ast.While) -> None:
        """The body is followed again for as long as a pass makes something unknown."""
        branch, is_changing = self.branch, True
        self.branch = (*branch, next(clock))
        while is_changing:
            mark = self.memory.mark()
            self.decide(node.test if isinstance(node, ast.While) else node.iter)
            if not isinstance(node, ast.While):
                self.assign(node.target, unknown(inputs=self.uses[-1:]))
            self.execute(node.body)
            self.execute(node.orelse)
            self.spend(self.memory.mark().length - mark.length)
            is_changing = self.memory.blur(mark)
        self.branch = branch

    on_while = on_asyncfor = on_for

    def on_functiondef(self, node: ast.FunctionDef) -> None:
        function = self.on_lambda(node)
        for decorator in map(self.evaluate, node.decorator_list):
            if isinstance(decorator.content, Record) and decorator.content.kind == "option":
                function.content.bound.keywords.update(decorator.content.entries)
            else:
                self.uses.append(decorator)
        self.bind(node.name, function)

    on_asyncfunctiondef = on_functiondef

    def on_lambda(self, node: ast.Lambda | ast.FunctionDef) -> Value:
        given, owner = node.args, self._class_scopes.get(self.scope)
        ordered = [*given.posonlyargs, *given.args]
        pairs = [
            *zip(reversed(ordered), reversed(given.defaults), strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.evaluate(default) for name, default in pairs if default}
        scope = self.scope.parent if owner else self.scope
        self.functions.append(Function(node, scope or self.module, defaults, owner))
        return Value(self.functions[-1], node)

    def on_classdef(self, node: ast.ClassDef) -> None:
        record = Record("class", node=node, bases=[self.evaluate(b).content for b in node.bases])
        outer, self.scope = self.scope, Scope(self.scope)
        self._class_scopes[self.scope] = record
        self.execute(node.body)
        record.entries.update(self.scope.variables)
        self.scope = outer
        self.classes.append(record)
        self.bind(node.name, Value(record))


def _unpacked(value: Value, count: int) -> list[Value]:
    content = value.content
    items = content.items() if isinstance(content, Record) else None
    if items is not None and len(items) == count:
        return items
    if isinstance(content, Foreign):
        return [Value(content.member(str(index)), inputs=[value]) for index in range(count)]
    if options := [_unpacked(option, count) for option in getattr(content, "options", ())]:
        return [merged(column) for column in zip(*options, strict=True)]
    return [unknown(inputs=[value]) for _ in range(count)]


def _stops_the_program(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name("exit" | "quit") | ast.Attribute(ast.Name("sys"), "exit"))):
            return True
    return isinstance(statement, ast.Raise)

"""What an expression is known to give."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from gpufit.core.errors import GpufitError
from gpufit.documents.python import operators
from gpufit.documents.python.memory import Memory
from gpufit.documents.python.operators import OPERATORS, apply, truth
from gpufit.documents.python.syntax import Source
from gpufit.documents.python.values import (
    REST,
    SCALARS,
    Arguments,
    Call,
    Foreign,
    Function,
    Record,
    Scope,
    Table,
    Unknown,
    Value,
    merged,
    unknown,
)
from gpufit.documents.tree import MAX_DEPTH, too_deep, too_many_digits

MAX_STEPS = 1_000_000


class Expressions(ABC):
    """A method named for a class of the syntax tree handles its nodes."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.memory = Memory()
        self.module = self.scope = Scope()
        self.calls: list[Call] = []
        self.uses: list[Value] = []  # that decide a branch, or go where they cannot be followed
        self.joins: list[Value] = []  # that may put lists end to end, with those as inputs
        self.assigned = Table()  # attributes of what is Foreign
        self.branch: tuple[int, ...] = ()
        self.is_late = False
        self.depth = 0
        self.steps = 0

    @abstractmethod
    def either(self, arms: Sequence[Callable[[], object]]) -> object:
        """Follows each of the arms, of which a run takes one."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    def evaluate(self, node: ast.expr) -> Value:
        self.depth += 1
        self.spend(1)
        if self.depth > MAX_DEPTH + 1:
            raise too_deep(self.source.line(node))
        value: Value = getattr(self, f"on_{type(node).__name__.lower()}", self._opaque)(node)
        self.depth -= 1
        return value

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            message = f"the code takes more than {MAX_STEPS:,} steps to follow"
            raise GpufitError(message, "Check that this is the file with the training settings.")

    def note(self, callee: Foreign, node: ast.AST, arguments: Arguments) -> Call:
        where = self.branch, self.is_late, self.scope.name
        call = Call(callee.name, node, arguments, callee.owner, *where)
        self.calls.append(call)
        return call

    def decide(self, test: ast.expr) -> bool | None:
        self.uses.append(self.evaluate(test))
        return truth(self.uses[-1])

    def attribute(self, owner: Value, name: str, node: ast.AST) -> Value:
        content = owner.content
        if isinstance(content, Record):
            found = owner if name == "__dict__" else content.get(name)
            if found and isinstance(found.content, Function) and found.content.owner:
                return Value(_bound(found.content, owner), node)
            return found.passed_on(node) if found else unknown(node)
        if not isinstance(content, Foreign):
            return unknown(node, [owner])
        member = content.member(name)
        if member in self.assigned:
            return self.assigned[member].passed_on(node)
        if content.owner and not content.name and content.owner.name.endswith(_KEEP_ARGUMENTS):
            given = content.owner.arguments.get(name)
            if given and given.is_scalar:  # whatever reads it there is meant to follow it
                return Value(given.content, node)
        return Value(member, node)

    def _opaque(self, node: ast.expr) -> Value:
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        return unknown(node, map(self.evaluate, parts))

    def on_constant(self, node: ast.Constant) -> Value:
        if isinstance(node.value, int) and not operators.is_small(node.value):
            raise too_many_digits(self.source.line(node))
        return Value(node.value, node) if isinstance(node.value, SCALARS) else unknown(node)

    def on_name(self, node: ast.Name) -> Value:
        if found := self.scope.get(node.id):
            return found.passed_on(node)
        return Value("__main__" if node.id == "__name__" else Foreign(node.id), node)

    def on_attribute(self, node: ast.Attribute) -> Value:
        return self.attribute(self.evaluate(node.value), node.attr, node)

    def on_subscript(self, node: ast.Subscript) -> Value:
        owner, cut = self.evaluate(node.value), node.slice
        if isinstance(cut, ast.Slice) and cut.upper and not cut.lower and not cut.step:
            end = self.evaluate(cut.upper)
            self.note(Foreign("[:]"), node, Arguments([end]))
            return unknown(node, [owner, end])
        match cut:  # a chunk, as in tokens[start : start + block_size]
            case ast.Slice(ast.Name(start), ast.BinOp(ast.Name(first), ast.Add(), size)) if (
                start == first
            ):
                length = self.evaluate(size)
                self.note(Foreign("[i:i+n]"), node, Arguments([length]))
                return unknown(node, [owner, length])
        index = self.evaluate(cut)
        if isinstance(owner.content, Record) and index.is_scalar:
            self.uses.append(index)
            key, items = index.content, owner.content.items()
            if items and isinstance(key, int) and key < 0:
                key += len(items)
            if found := owner.content.get(key):
                return found.passed_on(node)
        if isinstance(owner.content, Foreign) and index.is_scalar:
            self.uses.append(index)
            return self.attribute(owner, str(index.content), node)
        return unknown(node, [owner, index])

    def on_list(self, node: ast.List | ast.Tuple | ast.Set) -> Value:
        items = [self.evaluate(item) for item in node.elts]
        if any(isinstance(item, ast.Starred) for item in node.elts):
            self.joins.append(unknown(node, items))
            return self.joins[-1]
        return Value(Record("list", enumerate(items), node), node)

    on_tuple = on_list

    def on_set(self, node: ast.Set) -> Value:
        match node.elts:
            case [ast.Set(elts=[ast.Attribute() as inner])]:  # MMEngine's {{_base_.name}}
                found = self.evaluate(inner)
                if isinstance(found.content, Record):
                    return Value(self.copy(found.content, deep=True), node)
                return Value(found.content, node, [found])
        return self.on_list(node)

    def on_dict(self, node: ast.Dict) -> Value:
        record = Record("dict", node=node)
        for key_node, value_node in zip(node.keys, node.values, strict=True):
            key, value = key_node and self.evaluate(key_node), self.evaluate(value_node)
            if key and key.is_scalar:
                self.uses.append(key)
                record.entries[key.content] = value
            else:
                self.update(record, unknown(value_node, [key, value]) if key else value)
        return Value(record, node)

    def update(self, record: Record, other: Value) -> None:
        is_mapping = isinstance(other.content, Record) and other.content.kind != "list"
        entries = other.content.flattened() if is_mapping else {REST: other}
        self.spend(len(entries))
        if REST in entries:
            self.memory.forget(record, entries[REST])
        for key, value in entries.items():
            self.memory.write(record.entries, key, value)

    def copy(self, record: Record, deep: bool, depth: int = 0) -> Record:
        if depth > MAX_DEPTH:
            raise too_deep(None)
        self.spend(10 * len(record.entries))
        copied = Record(record.kind, record.entries, bases=record.bases)
        for key, value in record.entries.items() if deep else ():
            if isinstance(value.content, Record) and value.content.kind != "class":
                inner = self.copy(value.content, deep, depth + 1)
                copied.entries[key] = Value(inner, inputs=[Value(None, value.written_at())])
        return copied

    def on_binop(self, node: ast.BinOp) -> Value:
        return self.combine(node, node.op, self.evaluate(node.left), self.evaluate(node.right))

    def combine(self, node: ast.AST, operation: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(operation, ast.BitOr) and isinstance(left.content, Record):
            union = self.copy(left.content, deep=False)
            self.update(union, right)
            return Value(union, node)
        result = Value(apply(OPERATORS.get(type(operation)), left, right), node, [left, right])
        if isinstance(operation, ast.Add) and not (left.is_scalar or right.is_scalar):
            self.joins.append(result)
        return result

    def on_unaryop(self, node: ast.UnaryOp) -> Value:
        operand = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not) and (is_true := truth(operand)) is not None:
            return Value(not is_true, node, [operand])
        return Value(apply(OPERATORS.get(type(node.op)), operand), node, [operand])

    def on_compare(self, node: ast.Compare) -> Value:
        operands = [self.evaluate(part) for part in (node.left, *node.comparators)]
        results = list(map(operators.compare, node.ops, operands, operands[1:]))
        is_known = all(isinstance(result, bool) for result in results)
        return Value(all(results) if is_known else Unknown(), node, operands)

    def on_boolop(self, node: ast.BoolOp) -> Value:
        for index, part in enumerate(node.values[:-1]):
            value = self.evaluate(part)
            if truth(value) is None:
                rest = self._one_of(node.values[index + 1 :], may_skip=True)
                return unknown(node, [value, rest])
            if truth(value) == isinstance(node.op, ast.Or):
                return value.passed_on(node)
            self.uses.append(value)
        return self.evaluate(node.values[-1]).passed_on(node)

    def on_ifexp(self, node: ast.IfExp) -> Value:
        is_true = self.decide(node.test)
        if is_true is None:
            value = self._one_of([node.body, node.orelse], may_skip=False)
            return Value(value.content, node, [value])
        return self.evaluate(node.body if is_true else node.orelse).passed_on(node)

    def _one_of(self, nodes: Sequence[ast.expr], may_skip: bool) -> Value:
        values: list[Value] = []

        def take(node: ast.expr) -> None:
            values.append(self.evaluate(node))

        arms: list[Callable[[], object]] = [partial(take, node) for node in nodes]
        self.either([*arms, lambda: None] if may_skip else arms)
        return merged(values)

    def on_joinedstr(self, node: ast.JoinedStr) -> Value:
        parts = [self.evaluate(part) for part in node.values]
        return Value(apply(lambda *texts: "".join(texts), *parts), node, parts)

    def on_formattedvalue(self, node: ast.FormattedValue) -> Value:
        value = self.evaluate(node.value)
        layout = self.evaluate(node.format_spec) if node.format_spec else Value("")
        function = operators.formatted if node.conversion < 0 and value.is_scalar else None
        return Value(apply(function, value, layout), inputs=[value, layout])

    def on_namedexpr(self, node: ast.NamedExpr) -> Value:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value

    def on_listcomp(self, node: ast.ListComp | ast.DictComp) -> Value:
        self.scope, inputs = Scope(self.scope), []

        def repeat() -> None:
            for loop in node.generators:
                inputs.append(self.evaluate(loop.iter))
                self.assign(loop.target, unknown())
                inputs.extend(map(self.evaluate, loop.ifs))
            inputs.append(self._opaque(node))

        self.either([repeat, lambda: None])
        self.scope = self.scope.parent or self.module
        return unknown(node, inputs)

    on_setcomp = on_dictcomp = on_generatorexp = on_listcomp


# Classes whose objects have their arguments as attributes.
_KEEP_ARGUMENTS = ("Config", "Arguments")


def _bound(method: Function, owner: Value) -> Function:
    decorators = {getattr(name, "id", "") for name in getattr(method.node, "decorator_list", ())}
    is_of_class = owner.content.kind == "class"
    if "staticmethod" in decorators or (is_of_class and "classmethod" not in decorators):
        return method
    if "classmethod" in decorators and not is_of_class:
        owner = Value(method.owner)
    return replace(method, bound=Arguments([owner]))

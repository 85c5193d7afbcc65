"""Follow a script from top to bottom: its branches, loops and functions. Nothing is run."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tree_sitter import Node

from gpufit.documents.shell import conditions
from gpufit.documents.shell.expansion import Expander
from gpufit.documents.shell.scope import Scope
from gpufit.documents.shell.syntax import Code
from gpufit.documents.shell.words import Word, either, unknown

Outcome = bool | None  # of a statement: None where only a run could tell
Action = Callable[[], object]

_IS_UNSET = re.compile(r"""\[\[? +(?:-z +"?\$\{?(\w+)(?:[:+x-]*\})?"?) +\]\]?""")
_PREPARES = re.compile(r"(cd|mkdir|source|\.|conda|module|export) |\w+=")  # and is meant to succeed
_ASSIGNED = re.compile(r"\b([A-Za-z_]\w*) ?(?:[-+*/]?=|\+\+)")


class Flow(ABC):
    """Both sides of a branch are followed, so that all that the script could do is seen."""

    def __init__(self, code: Code, scope: Scope) -> None:
        self.code, self.scope = code, scope
        self.is_reached = True

    @property
    def expander(self) -> Expander:
        return Expander(self.code, self.scope)

    @abstractmethod
    def follow(self, node: Node) -> Outcome:
        """Follow any statement."""

    def follow_all(self, nodes: Sequence[Node]) -> Outcome:
        outcomes = [self.follow(node) for node in nodes if node.is_named and node.type != "comment"]
        return outcomes[-1] if outcomes else None

    @contextmanager
    def apart(self, is_reached: bool = True) -> Iterator[None]:
        """What happens inside leaves no trace in the variables, as in a subshell."""
        before = self.scope, self.is_reached
        self.scope, self.is_reached = self.scope.copy(), self.is_reached and is_reached
        yield
        self.scope, self.is_reached = before

    def branch(self, condition: Outcome, then: Action, otherwise: Action = lambda: None) -> None:
        ends = []
        for action, is_possible in ((then, condition is not False), (otherwise, not condition)):
            with self.apart(is_possible):
                action()
                ends += [self.scope] if is_possible else []
        self.scope = ends[0].merged(ends[1]) if len(ends) > 1 else ends[0]

    def follow_if(self, node: Node, clauses: Sequence[Node] | None = None) -> None:
        """`clauses` are those that come after `node`, if it is itself an `elif`."""
        own = [child for child in node.children if not child.type.endswith("_clause")]
        if clauses is None:
            clauses = [child for child in node.children if child not in own]
        then = next((n for n, child in enumerate(own) if child.type == "then"), 0)
        condition = self._condition(own[:then], own[then:]) if then else True
        rest = partial(self.follow_if, clauses[0], clauses[1:]) if clauses else lambda: None
        self.branch(condition, partial(self.follow_all, own[then:]), rest)

    def follow_list(self, node: Node) -> Outcome:
        """Follow `a && b` or `a || b`."""
        left, *_, right = (child for child in node.named_children if child.type != "comment")
        sign = next(child.type for child in node.children if child.type in ("&&", "||"))
        first = self._condition([left], [right])
        if first is None and sign == "&&" and _PREPARES.match(self.code.of(left)):
            first = True
        goes_on = first if sign == "&&" else conditions.negated(first)
        outcomes: list[Outcome] = []
        self.branch(goes_on, lambda: outcomes.append(self.follow(right)))
        return conditions.combined(first, sign, outcomes[-1])

    def follow_case(self, value: Word, items: Sequence[Node]) -> None:
        ends, is_open = [], True
        for item in items:
            patterns = item.children_by_field_name("value")
            found = [conditions.matches(value, self.expander.value(p)) for p in patterns]
            is_possible = is_open and (True in found or None in found)
            with self.apart(is_possible):
                self.follow_all([child for child in item.children if child not in patterns])
                ends += [self.scope] if is_possible else []
            is_open = is_open and True not in found
        self.scope = self.scope if is_open else ends.pop()
        for end in ends:
            self.scope = end.merged(self.scope)

    def follow_loop(self, node: Node) -> None:
        """The body is followed once, with whatever differs between its rounds unknown."""
        body, name = node.child_by_field_name("body"), node.child_by_field_name("variable")
        follow_body = partial(self.follow_all, [body] if body else [])
        if name:
            has_list = any(child.type == "in" for child in node.children)
            values = self.expander.words(node.children_by_field_name("value"))
            values = values if has_list else self.scope.arguments
            if len(values) == 1 and values[0].is_known and "*" not in values[0].text:
                self.scope.variables[self.code.of(name)] = values[0].cut()
                follow_body()
                return
            listed = " ".join(value.text for value in values)
            self.scope.variables[self.code.of(name)] = unknown(f"each of {listed}")
            runs = bool(values)
        elif node.type == "while_statement":
            condition = self.follow_all(node.children_by_field_name("condition"))
            runs = condition is not (node.children[0].type == "until")
        else:
            runs = True
        if runs:
            self._forget(_ASSIGNED.findall(self.code.of(node)))
        self.branch(None if runs else False, follow_body)

    def _forget(self, names: Sequence[str]) -> None:
        """A later round may begin with what an earlier one has assigned."""
        for name in set(names) & self.scope.variables.keys():
            self.scope.variables[name] = either(
                self.scope.variables[name], unknown("a later value")
            )

    def _condition(self, nodes: Sequence[Node], body: Sequence[Node]) -> Outcome:
        """`if [ -z "$SIZE" ]; then SIZE=8; fi` gives a default, as `${SIZE:-8}` does."""
        result, named = self.follow_all(nodes), [node for node in nodes if node.is_named]
        unset = _IS_UNSET.fullmatch(self.code.of(named[0])) if len(named) == 1 else None
        if unset and self.scope.get(unset[1]) is None:
            assigned = _ASSIGNED.findall(" ".join(map(self.code.of, body)))
            return True if unset[1] in assigned or (unset[1].isdecimal() and assigned) else None
        return result

"""The settings that were found in a file, each with the expressions that it came through."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpufit.core.doubts import EVERYTHING, Direction, Doubt, Parts
from gpufit.core.errors import GpufitError
from gpufit.documents.expansion import Expansion
from gpufit.documents.program import Program
from gpufit.documents.python.operators import dtype_name
from gpufit.documents.python.syntax import Source
from gpufit.documents.python.values import REST, Function, Record, Value, possibilities
from gpufit.documents.tree import MAX_DEPTH, too_deep
from gpufit.documents.values import Computed, KeyPath

_LONGEST_SHOWN = 80


@dataclass
class Findings:
    source: Source
    # A key can be added to a record that has a node, if `may_add` says that it would be read.
    settings: Record = field(default_factory=lambda: Record("dict"))
    may_add: Callable[[KeyPath], bool] = lambda key: False
    added_to: dict[str, ast.Call] = field(default_factory=dict)  # keys that go to another call
    settled: set[str] = field(default_factory=set)  # keys on which other code has the last word
    # Arguments that only repeat a setting, and so are no reason to leave its constant alone.
    repeats: list[Value] = field(default_factory=list)
    # In a home-made file a name is the setting itself, so what is worked out from it follows it.
    names_are_settings: bool = False
    bases: dict[Any, Source] = field(default_factory=dict)  # by path
    base_names: dict[ast.AST, str] = field(default_factory=dict)  # each with its absolute path
    framework: str | None = None
    facts: dict[str, object] = field(default_factory=dict)
    assumptions: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    batch_warnings: list[str] = field(default_factory=list)
    followers: dict[str, object] = field(default_factory=dict)
    choices: dict[KeyPath, tuple[object, ...]] = field(default_factory=dict)
    run_node: ast.AST | None = None  # whose line chooses this run

    @property
    def entries(self) -> dict[Any, Value]:
        return self.settings.entries

    def imply(self, key: str, content: object, node: ast.AST | None) -> None:
        """Adds a setting that follows from the code at `node`, and cannot be edited there."""
        self.entries[key] = Value(content, inputs=[Value(None, node)])

    def doubt(self, what: str, node: ast.AST, way: Direction, parts: Parts = EVERYTHING) -> None:
        message = f"{what} ({self.source.place(node)}) is not modelled. --virtual would show it."
        self.doubts.append(Doubt(message, way, parts))

    def program(self) -> Program:
        assumptions, doubts = dict.fromkeys(self.assumptions), dict.fromkeys(self.doubts)
        warnings = tuple(dict.fromkeys(self.batch_warnings))[:5]
        return Program(
            self.framework,
            self.facts,
            [*assumptions],
            [*doubts],
            batch_warnings=warnings,
            followers=self.followers,
            choices=self.choices,
        )

    def along(self, key: KeyPath) -> list[Value]:
        """The values on the way to a key, from the root for as far as the way goes."""
        found = [Value(self.settings)]
        for part in key:
            record = found[-1].content
            entries = visible_entries(record) if isinstance(record, Record) else {}
            if not (value := entries.get(str(part))):
                break
            found.append(value)
        return found

    def at(self, key: KeyPath) -> Value | None:
        found = self.along(key)
        return found[-1] if len(found) > len(key) else None

    def home_of(self, node: ast.AST) -> Any:
        """The path of the base file that a node is in, or None for the file itself."""
        return next((path for path, base in self.bases.items() if node in base.nodes), None)

    def data(self) -> dict[str, Any]:
        data: dict[str, Any] = self._plain(Value(self.settings), [], Expansion())
        return data

    def _plain(self, value: Value, around: list[Record], expansion: Expansion) -> Any:
        content = value.content
        expansion.add(content if value.is_scalar else None)
        if expansion.excess:
            hint = "Use fewer or smaller ones, and look for any that hold each other."
            raise GpufitError(f"the variables expand to {expansion.excess}", hint)
        if len(around) > MAX_DEPTH:
            raise too_deep(None)
        if value.is_scalar:
            return content
        if not isinstance(content, Record) or content in around or _is_open_list(content):
            return dtype_name(content) or Computed(value=self.shown(value))
        entries = visible_entries(content)
        expansion.characters += sum(map(len, entries))
        plain = {k: self._plain(item, [*around, content], expansion) for k, item in entries.items()}
        return list(plain.values()) if content.kind == "list" else plain

    def shown(self, value: Value) -> str:
        """The code that gives a value, on one line."""
        options = [value] if value.origin.node else possibilities(value)
        nodes = dict.fromkeys(filter(None, (option.written_at() for option in options)))
        if not nodes or (not value.origin.node and len(options) == 1 and value.node):
            nodes = dict.fromkeys(value.trail()[:1])
        texts = [self.bases.get(self.home_of(node), self.source).of(node) for node in nodes]
        text = " ".join(" or ".join(texts)[: 10 * _LONGEST_SHOWN].split()) or "..."
        return text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 3]}..."


def visible_entries(record: Record) -> dict[str, Value]:
    """Without methods and the like."""
    return {
        str(key): value
        for key, value in record.flattened().items()
        if key is not REST
        and not str(key).startswith("__")
        and (record.kind in ("dict", "list") or not isinstance(value.content, Function))
    }


def fixed(value: Value) -> Value:
    """The same value, with no place at which to edit it."""
    return Value(value.content, inputs=[value])


def is_given(value: Value | None) -> bool:
    return value is not None and value.content is not None


def _is_open_list(record: Record) -> bool:
    return record.kind == "list" and REST in record.entries

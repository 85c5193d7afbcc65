"""Edit TOML: sections, dotted keys and arrays of tables."""

from __future__ import annotations

import math
import re

from gpufit.core.errors import GpufitError
from gpufit.documents import spelling
from gpufit.documents.editor import Editor
from gpufit.documents.text import indentation, insert, line_end, remove_lines
from gpufit.documents.toml_reader import Statement, read_toml
from gpufit.documents.tree import Entry, Node
from gpufit.documents.values import REMOVE, KeyPath

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


class TomlEditor(Editor):
    default_colon = " = "

    def __init__(self, text: str) -> None:
        root, self.statements = read_toml(text)
        super().__init__(text, root)

    def reparse(self, text: str) -> Editor:
        return TomlEditor(text)

    def change(self, key: KeyPath, value: object) -> str:
        """A table that is replaced is only removed here: the caller then asks to add the value."""
        entry, statements = self.root.find(key), self._under(key)
        if entry and statements and (value is REMOVE or _is_table(entry)):
            text = self.text
            for statement in reversed(statements):
                text = remove_lines(text, statement.start, statement.end)
            return text
        return super().change(key, value)

    def add(self, parent: Node, key: KeyPath, value: object) -> str:
        path, name = key[:-1], key[-1]
        if parent.bracketed:
            return super().add(parent, key, value)
        if isinstance(name, int):
            return self._add_section(path, f"[[{self._dotted(path, parent)}]]", value, parent)
        if isinstance(value, dict):
            return self._add_section(path, f"[{self._dotted(key, parent)}]", value, parent)
        item = self.spell_item(name, value, parent)
        if neighbours := [s for s in self._under(path) if len(s.section) <= len(path)]:
            last = neighbours[-1]
            prefix = self._dotted(path[len(last.section) :], parent)
            line = indentation(self.text, last.start) + (f"{prefix}.{item}" if prefix else item)
            return insert(self.text, line_end(self.text, last.end), f"\n{line}")
        if not path:
            return insert(self.text, 0, f"{item}\n")
        return self._add_section(path, f"[{self._dotted(path, parent)}]", {name: value}, parent)

    def _add_section(self, within: KeyPath, header: str, table: object, parent: Node) -> str:
        """Start a section after the last one that holds anything of `within`."""
        if not isinstance(table, dict):
            raise GpufitError("an array of tables can only hold tables", "Change it by hand.")
        inside = self._under(within)
        section = inside[-1].section if inside else ()
        end = max((s.end for s in self.statements if s.section == section), default=0)
        lines = [header, *(self.spell_item(name, item, parent) for name, item in table.items())]
        return insert(self.text, line_end(self.text, end), "\n\n" + "\n".join(lines))

    def _under(self, key: KeyPath) -> list[Statement]:
        return [statement for statement in self.statements if statement.key[: len(key)] == key]

    def _dotted(self, key: KeyPath, parent: Node) -> str:
        return ".".join(self.spell_key(part, parent) for part in key if isinstance(part, str))

    def spell_key(self, name: str, parent: Node) -> str:
        return name if _BARE_KEY.fullmatch(name) else spelling.double_quoted(name)

    def spell_scalar(self, value: object, parent: Node, old: Node | None = None) -> str:
        if value is None:
            raise GpufitError("TOML has no way to write a null value", "Remove the key by hand.")
        if isinstance(value, str):
            was_literal = old is not None and self.source(old).startswith("'")
            if was_literal and value.isprintable() and "'" not in value:
                return f"'{value}'"
            return spelling.double_quoted(value)
        if isinstance(value, float) and math.isfinite(value):
            return spelling.number(value)
        return str(value).lower()


def _is_table(entry: Entry) -> bool:
    return isinstance(entry.node.value, dict | list) and not entry.node.bracketed

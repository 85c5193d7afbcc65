"""What JSON, YAML and TOML share: one change as a splice, and collections written in brackets."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import starmap, takewhile
from typing import ClassVar

from gpufit.core.errors import GpufitError
from gpufit.documents.merging import merged
from gpufit.documents.parsed import Parsed
from gpufit.documents.spelling import QUOTES, like_quoted
from gpufit.documents.text import (
    indentation,
    insert,
    line_end,
    remove_lines,
    skip,
    splice,
    starts_line,
)
from gpufit.documents.tree import Entry, Node
from gpufit.documents.values import REMOVE, KeyPath, differences, with_changes

_COMMENT = r"(?:#|//)[^\r\n]*|/\*(?s:.*?)\*/"
GAP = re.compile(rf"(?:\s+|{_COMMENT})*")
"""Whatever may stand between two tokens inside brackets."""

_REST_OF_LINE = re.compile(rf"(?:[ \t]+|{_COMMENT})*")
_COMMA = re.compile(r"[ \t]*,[ \t]*")
_COLON = re.compile(r" ?[:=] ?")
# Beyond one splice a change: those that keep the old value at each alias of a changed anchor.
_MAX_EXTRA_SPLICES = 200


class Editor(Parsed):
    """A parsed text. Each kind of change returns a new text, which has to be parsed anew."""

    default_colon: ClassVar[str] = ": "

    def __init__(self, text: str, root: Node) -> None:
        self.text = text
        self.root = root
        self.data = root.value

    @abstractmethod
    def reparse(self, text: str) -> Editor:
        """The editor for a changed text, read by the same parser as this one."""

    @abstractmethod
    def spell_key(self, name: str, parent: Node) -> str:
        """A new key, written like those of `parent`."""

    @abstractmethod
    def spell_scalar(self, value: object, parent: Node, old: Node | None = None) -> str:
        """A scalar for a place in `parent`, in the form of the one it replaces."""

    def position(self, key: KeyPath) -> int | None:
        entry = self.root.find(key)
        return entry.start if entry else None

    def overridden_position(self, key: KeyPath) -> int | None:
        entry = self.root.overridden(key)
        return entry.start if entry else None

    def edited(self, changes: Mapping[KeyPath, object]) -> Editor:
        """Each round splices in values that are not yet as wanted, and parses the text again."""
        formed = {key: self._in_old_form(key, value) for key, value in changes.items()}
        wanted = with_changes(self.data, formed)
        editor, steps = self, list(differences(self.data, wanted))
        splices_left = len(steps) + _MAX_EXTRA_SPLICES
        while steps:
            together = list(takewhile(editor.stands_alone, steps)) or steps[:1]
            if len(together) > splices_left:
                raise self.refusal(next(iter(changes)))
            text, splices = merged(editor.text, starmap(editor.change, together))
            editor = self._read_back(text, editor, together[0][0])
            splices_left -= splices
            steps = list(differences(editor.data, wanted))
        return editor

    def _in_old_form(self, key: KeyPath, value: object) -> object:
        entry = self.root.find(key)
        if entry is None or not isinstance(entry.node.value, str):
            return value
        is_quoted = self.source(entry.node).startswith(QUOTES)
        return like_quoted(entry.node.value, value) if is_quoted else value

    def _read_back(self, text: str, editor: Editor, key: KeyPath) -> Editor:
        try:
            changed = editor.reparse(text)
        except GpufitError:
            raise self.refusal(key) from None
        if text == editor.text or not isinstance(changed.root.value, dict):
            raise self.refusal(key)
        return changed

    def change(self, key: KeyPath, value: object) -> str:
        """Set, add or remove one item of a collection that exists."""
        parent = self.node_at(key[:-1])
        entry = parent.children.get(key[-1])
        if entry is None:
            return self.add(parent, key, value)
        if value is REMOVE:
            return self.remove(parent, entry)
        return self.replace(parent, entry, value)

    def stands_alone(self, step: tuple[KeyPath, object]) -> bool:
        """Whether a change leaves every other value, and the way to change it, as it was."""
        key, value = step
        if value is REMOVE:  # it moves commas and indices
            return False
        entries = (self.root.find(key[:depth]) for depth in range(1, len(key) + 1))
        return not any(entry and entry.node.aliased for entry in entries)

    def replace(self, parent: Node, entry: Entry, value: object) -> str:
        old = entry.node
        if isinstance(value, dict | list):
            new = self.spell(value, parent, self._own_line_indent(parent, entry))
        else:
            new = self.spell_scalar(value, parent, old)
        return splice(self.text, old.start, old.end, new)

    def add(self, parent: Node, key: KeyPath, value: object) -> str:
        if not parent.entries:
            return self._add_first(parent, key[-1], value)
        text, last = self.text, parent.entries[-1]
        end = last.node.end
        indent = self._own_line_indent(parent, last)
        item = self.spell_item(key[-1], value, parent, indent)
        if indent is None:
            return insert(text, end, self._comma(parent) + item)
        comma = self._comma_after(last)
        at = skip(_REST_OF_LINE, text, end if comma is None else comma + 1)
        if at != line_end(text, at):
            return insert(text, end, f",\n{indent}{item}")
        if comma is None:
            return insert(insert(text, at, f"\n{indent}{item}"), end, ",")
        return insert(text, at, f"\n{indent}{item},")

    def _add_first(self, parent: Node, name: str | int, value: object) -> str:
        text, inside, close = self.text, parent.start + 1, parent.end - 1
        outer = indentation(text, parent.start)
        indent = outer + self.indent_step
        if line_end(text, inside) < close:
            at = skip(_REST_OF_LINE, text, inside)
            return insert(text, at, f"\n{indent}{self.spell_item(name, value, parent, indent)}")
        if self._spread_out and isinstance(name, str):
            item = self.spell_item(name, value, parent, indent)
            return insert(text, close, f"\n{indent}{item}\n{outer}")
        return insert(text, inside, self.spell_item(name, value, parent))

    def remove(self, parent: Node, entry: Entry) -> str:
        text, comma = self.text, self._comma_after(entry)
        index = parent.entries.index(entry)
        end = entry.node.end if comma is None else skip(_COMMA, text, comma)
        earlier_comma = None
        if comma is None and index > 0:
            earlier_comma = self._comma_after(parent.entries[index - 1])
        rest = skip(_REST_OF_LINE, text, end)
        if starts_line(text, entry.start) and rest == line_end(text, rest):
            text = remove_lines(text, entry.start, rest)
        elif earlier_comma is not None and skip(_COMMA, text, earlier_comma) == entry.start:
            return splice(text, earlier_comma, end, "")
        else:
            text = splice(text, entry.start, end, "")
        return text if earlier_comma is None else splice(text, earlier_comma, earlier_comma + 1, "")

    def spell(self, value: object, parent: Node, indent: str | None = None) -> str:
        """Any value. Given the indent of its line, a mapping takes a line for each key."""
        if isinstance(value, list):
            return f"[{self._comma(parent).join(self.spell(item, parent) for item in value)}]"
        if not isinstance(value, dict):
            return self.spell_scalar(value, parent)
        inner = None if indent is None or not self._spread_out else indent + self.indent_step
        items = [self.spell_item(name, item, parent, inner) for name, item in value.items()]
        if inner is None or not items:
            return "{" + self._comma(parent).join(items) + "}"
        return "{" + ",".join(f"\n{inner}{item}" for item in items) + f"\n{indent}}}"

    def spell_item(
        self, name: str | int, value: object, parent: Node, indent: str | None = None
    ) -> str:
        spelled = self.spell(value, parent, indent)
        if isinstance(name, int):
            return spelled
        return self.spell_key(name, parent) + self.colon(parent) + spelled

    def colon(self, parent: Node) -> str:
        """What stands between a key and its value, less any padding that aligns values."""
        for entry in (*reversed(parent.entries), *self.root.entries):
            if match := _COLON.fullmatch(self.text, entry.key_end, entry.node.start):
                return match[0]
        return self.default_colon

    def node_at(self, key: KeyPath) -> Node:
        node = self.root
        for part in key:
            node = node.children[part].node
        return node

    def source(self, node: Node) -> str:
        written = node.target or node
        return self.text[written.start : written.end]

    @cached_property
    def indent_step(self) -> str:
        """One level of indentation, as the file has it."""
        if not self._spread_out:
            return "  "
        inner = indentation(self.text, self.root.entries[-1].start)
        return inner.removeprefix(indentation(self.text, self.root.start))

    @cached_property
    def _spread_out(self) -> bool:
        """Whether the whole file is in brackets, with its keys on lines of their own."""
        root = self.root
        return root.bracketed and any(starts_line(self.text, e.start) for e in root.entries[:2])

    def _own_line_indent(self, parent: Node, entry: Entry) -> str | None:
        if parent.bracketed and starts_line(self.text, entry.start):
            return indentation(self.text, entry.start)
        return None

    def _comma(self, parent: Node) -> str:
        if len(parent.entries) > 1:
            first, second = parent.entries[:2]
            if match := _COMMA.fullmatch(self.text, first.node.end, second.start):
                return match[0]
        return ", " if self.colon(parent).endswith(" ") else ","

    def _comma_after(self, entry: Entry) -> int | None:
        at = skip(GAP, self.text, entry.node.end)
        return at if self.text.startswith(",", at) else None

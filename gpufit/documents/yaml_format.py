"""Edit YAML: indented blocks, the file's own spellings, and values shared through anchors."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from gpufit.core.errors import GpufitError
from gpufit.documents import yaml_scalars
from gpufit.documents.editor import Editor
from gpufit.documents.spelling import BOOLEANS, QUOTES
from gpufit.documents.text import (
    column,
    insert,
    line_end,
    line_number,
    remove_lines,
    skip,
    splice,
    starts_line,
)
from gpufit.documents.tree import Entry, Node
from gpufit.documents.values import REMOVE, KeyPath, Tagged, dotted
from gpufit.documents.yaml_parsers import PARSERS, Parser
from gpufit.documents.yaml_reader import read_documents, the_config

_UP_TO_VALUE = re.compile(r"([ \t]*:)?([ \t]+&\S+)?")
_UNSAFE_IN_BRACKETS = re.compile(r"^[|>]|^$|[\r\n,:?\[\]{}]")


class YamlEditor(Editor):
    def __init__(self, text: str, parsers: Sequence[Parser] = PARSERS) -> None:
        documents, self._parser = read_documents(text, parsers)
        super().__init__(text, the_config(documents, text))

    def reparse(self, text: str) -> Editor:
        return YamlEditor(text, [self._parser])

    def change(self, key: KeyPath, value: object) -> str:
        """Where the way to `key` leads through an alias or `<<`, first give it a text of its own.

        That step leaves the data as it was, so the caller asks for the same change again.
        """
        parent = self.root
        for depth, part in enumerate(key, start=1):
            entry, is_last = parent.children.get(part), depth == len(key)
            if entry is None:
                break
            inherited = entry not in parent.entries
            if inherited or (entry.node.target and not is_last):
                if value is REMOVE and isinstance(key[-1], str):
                    raise self._shared(key, parent if inherited else entry.node)
                if not inherited:
                    return self._unshare(key, parent, entry)
                own = value if is_last else _Verbatim(self._copy(key, entry.node))
                return self.add(parent, key[:depth], own)
            parent = entry.node
        return super().change(key, value)

    def _unshare(self, key: KeyPath, parent: Node, entry: Entry) -> str:
        alias = entry.node
        if isinstance(alias.value, list) or (alias.target and alias.target.tag):
            return self.replace(parent, entry, _Verbatim(self._copy(key, alias)))
        merge = {_Verbatim("<<"): _Verbatim(self.text[alias.start : alias.end])}
        return self.replace(parent, entry, merge)

    def _copy(self, key: KeyPath, node: Node) -> str:
        """A shared value, written out on one line."""
        written = node.target or node
        if written.tag or isinstance(node.value, Tagged):
            raise self._shared(key, node)
        if isinstance(node.value, list):
            return f"[{', '.join(self._copy(key, item.node) for item in written.entries)}]"
        if isinstance(node.value, dict):
            pairs = (
                f"{self.text[entry.start : entry.key_end]}: {self._copy(key, entry.node)}"
                for entry in written.entries
            )
            return "{" + ", ".join(pairs) + "}"
        source = self.source(node)
        return self.spell(node.value, self.root) if _UNSAFE_IN_BRACKETS.search(source) else source

    def _shared(self, key: KeyPath, node: Node) -> GpufitError:
        return GpufitError(
            f"the values of {dotted(key[:-1]) or 'the file'} are shared through a YAML anchor, "
            f"so {key[-1]} cannot change in just one place",
            "Write the shared values out in place of the alias or '<<', and try again.",
            line=line_number(self.text, node.start),
        )

    def replace(self, parent: Node, entry: Entry, value: object) -> str:
        text, old = self.text, entry.node
        if old.end == entry.key_end and isinstance(parent.value, dict):
            return self._give_value(parent, entry, value)
        was_block = bool(old.entries) and not old.bracketed
        start = skip(_UP_TO_VALUE, text, entry.key_end) if was_block else old.start
        if value and isinstance(value, dict) and _takes_blocks(parent):
            indent = " " * column(text, entry.start) + self.indent_step
            text = insert(text, line_end(text, old.end), self._block(value, parent, indent))
            if old.tag:
                start = old.tag[0]
            return splice(text, len(text[:start].rstrip(" \t")), old.end, "")
        if was_block or old.start == old.end:
            text = splice(text, start, old.end, " " + self.spell(value, parent))
        else:
            text = super().replace(parent, entry, value)
        if old.tag and not was_block and not _keeps_tag(old, value):
            text = splice(text, *old.tag, "")
        return text

    def _give_value(self, parent: Node, entry: Entry, value: object) -> str:
        """For a key that is written without a colon, as in `{key}` or `? key`."""
        new = f": {self.spell(value, parent)}"
        if parent.bracketed:
            return insert(self.text, entry.key_end, new)
        indent = " " * column(self.text, parent.start)
        return insert(self.text, line_end(self.text, entry.key_end), f"\n{indent}{new}")

    def add(self, parent: Node, key: KeyPath, value: object) -> str:
        if parent.bracketed:
            return super().add(parent, key, value)
        text, name, last = self.text, key[-1], parent.entries[-1]
        indent = " " * column(text, parent.start)
        if isinstance(name, int):
            lines = f"\n{indent}- {self.spell(value, parent)}"
        else:
            lines = self._block({name: value}, parent, indent)
        end = line_end(text, parent.end)
        if self._ends_in_open_text(parent, end):
            return insert(text, last.start, f"{lines.lstrip()}\n{indent}")
        deeper_comments = re.compile(rf"(?:(?:\r\n|\r|\n){indent} +#[^\r\n]*)*")
        return insert(text, skip(deeper_comments, text, end), lines)

    def _ends_in_open_text(self, node: Node, end: int) -> bool:
        """Whether the last value is a `|` or `>` text that a line after it would alter."""
        *_, last = node.walk()
        if not self.text.startswith(("|", ">"), last.start):
            return False
        keeps_line_breaks = "+" in self.source(last)[:3]
        last_line = str(last.value).rstrip("\n").rpartition("\n")[2]
        return end == len(self.text) or keeps_line_breaks or last_line.isspace()

    def remove(self, parent: Node, entry: Entry) -> str:
        if parent.bracketed:
            return super().remove(parent, entry)
        if starts_line(self.text, entry.start):
            return remove_lines(self.text, entry.start, entry.node.end)
        # The entry shares its line with a dash or a `?`, which the next one moves up to.
        later = parent.entries[parent.entries.index(entry) + 1 :]
        end = later[0].start if later else entry.node.end
        return splice(self.text, entry.start, end, "")

    def _block(self, mapping: dict[str, object], parent: Node, indent: str) -> str:
        """Indented lines, each with the line break before it."""
        lines = ""
        for name, value in mapping.items():
            if value and isinstance(value, dict):
                inner = self._block(value, parent, indent + self.indent_step)
                lines += f"\n{indent}{self.spell_key(name, parent)}:{inner}"
            else:
                lines += f"\n{indent}{self.spell_item(name, value, parent)}"
        return lines

    def colon(self, parent: Node) -> str:
        colon = super().colon(parent)
        is_json = self.root.bracketed and self._key_quote(parent) == '"'
        return colon if colon.endswith(": ") or (is_json and ":" in colon) else self.default_colon

    def spell_key(self, name: str, parent: Node) -> str:
        return self._string(name, self._key_quote(parent))

    def spell_scalar(self, value: object, parent: Node, old: Node | None = None) -> str:
        was = self.source(old) if old else ""
        if isinstance(value, bool):
            return BOOLEANS.get(was, self._booleans)[value]
        if isinstance(value, int | float):
            return yaml_scalars.number(value)
        if not isinstance(value, str):
            return "null" if value is None else str(value)
        if was.startswith(QUOTES):
            return self._string(value, was[0])
        was_plain = old is not None and isinstance(old.value, str)
        return self._string(value, None if was_plain else self._key_quote(parent))

    def _string(self, value: str, quote: str | None) -> str:
        if isinstance(value, _Verbatim) or (quote is None and yaml_scalars.can_be_plain(value)):
            return value
        return yaml_scalars.quoted(value, quote or self._quote)

    def _key_quote(self, parent: Node) -> str | None:
        """The quote around the neighbouring keys, if they all have one."""
        entries = parent.entries if isinstance(parent.value, dict) else []
        firsts = [self.text[e.start : e.start + 1] for e in entries or self.root.entries]
        return firsts[-1] if firsts and set(firsts) <= set(QUOTES) else None

    @cached_property
    def _booleans(self) -> tuple[str, str]:
        words = (self.source(node) for node in self.root.walk() if isinstance(node.value, bool))
        pairs = Counter(BOOLEANS[word] for word in words if word in BOOLEANS)
        return max(pairs, key=pairs.__getitem__, default=BOOLEANS["true"])

    @cached_property
    def _quote(self) -> str:
        firsts = Counter(self.text[node.start : node.start + 1] for node in self.root.walk())
        return max(QUOTES, key=firsts.__getitem__)

    @cached_property
    def indent_step(self) -> str:
        for node in self.root.walk():
            for entry in node.entries if _takes_blocks(node) else ():
                if _takes_blocks(entry.node) and entry.node.entries:
                    inner = column(self.text, entry.node.entries[0].start)
                    return " " * (inner - column(self.text, entry.start))
        return super().indent_step


class _Verbatim(str):
    """YAML text, to be written as it is."""


def _takes_blocks(node: Node) -> bool:
    return isinstance(node.value, dict) and not node.bracketed


def _keeps_tag(old: Node, value: object) -> bool:
    """`!!int` stays on a new int; `!ref` and its like go with the value that they made."""
    return type(old.value) is type(value) and not isinstance(value, Tagged)

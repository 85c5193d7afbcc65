"""Build the tree from the events of ruamel.yaml's parser. No tag is ever constructed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from gpufit.core.errors import GpufitError
from gpufit.documents import yaml_scalars
from gpufit.documents.expansion import Expansion
from gpufit.documents.text import line_number, skip
from gpufit.documents.tree import Entry, Node, check_depth, no_settings, syntax_error

_SPACE = re.compile(r"(?:\s+|#[^\r\n]*)*")
_ANCHOR = re.compile(r"&[^\s,\[\]{}]+")
_TAG = re.compile(r"!\S*[ \t]*")
_BLANKS = re.compile(r"[ \t]+")


def read_yaml(text: str) -> Node:
    """The one document of the file that holds settings."""
    documents = [node for node in read_documents(text) if node.value is not None]
    if not documents:
        raise no_settings()
    configs = [node for node in documents if isinstance(node.value, dict) and node.value]
    if len(configs) > 1:
        raise GpufitError(
            f"the file holds {len(configs)} YAML documents with settings",
            "Keep one config in a file: remove the '---' between them, or split the file there.",
            line=line_number(text, configs[1].start),
        )
    return (configs or documents)[0]


def read_documents(text: str) -> list[Node]:
    try:
        return _Reader(text).documents()
    except GpufitError:
        if "\t" not in text:
            raise
    return _Reader(_BLANKS.sub(_without_separating_tabs, text)).documents()


def _without_separating_tabs(blanks: re.Match[str]) -> str:
    """YAML allows tabs after a colon, before a comment and at a line's end; the parser does not."""
    text, start, end = blanks.string, blanks.start(), blanks.end()
    separates = text[start - 1 : start] == ":" or text[end : end + 1] in "#\r\n"
    return " " * (end - start) if separates else blanks[0]


def _events(text: str) -> Iterator[Any]:
    try:
        yield from YAML(typ="safe", pure=True).parse(text)
    except MarkedYAMLError as error:
        if error.problem_mark is None:  # the one complaint that comes without a place of its own
            cause = "the text after '|' or '>' starts with a line that has only spaces"
            raise syntax_error("YAML", cause, line_number(text, error.context_mark.index)) from None
        at, cause = error.problem_mark.index, error.problem
        if text.startswith("\t", at):
            cause = "a tab is used where only spaces may be"
        elif error.context_mark and (at >= len(text) or "simple key" in error.context):
            at, cause = error.context_mark.index, f"{cause} {error.context}"
        raise syntax_error("YAML", cause, line_number(text, at)) from None
    except ReaderError as error:
        cause = f"the character {text[error.position]!a} is not allowed"
        raise syntax_error("YAML", cause, line_number(text, error.position)) from None
    except (AssertionError, OverflowError, ValueError):
        # The parser's own failures on `%YAML 1.9` and on an escape beyond Unicode.
        raise syntax_error("YAML", "it has a bad %YAML line or \\U escape", None) from None


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.events = _events(text)
        self.anchors: dict[str, Node | None] = {}  # None until the anchored value is complete
        self.heights: dict[Node, int] = {}  # the levels of a collection, with aliases expanded
        self.expansion = Expansion()

    def documents(self) -> list[Node]:
        return [
            self._node(next(self.events), event.end_mark.index, depth=0)
            for event in self.events
            if isinstance(event, events.DocumentStartEvent)
        ]

    def _node(self, event: Any, after: int, depth: int) -> Node:
        """Read one value. An empty one, which has no place of its own, is put at `after`."""
        if isinstance(event, events.AliasEvent):
            return self._alias(event, depth)
        if event.anchor:
            self.anchors[event.anchor] = None
        start, tag = self._skip_properties(event)
        if isinstance(event, events.ScalarEvent):
            node = self._scalar(event, start, after)
        else:
            node = self._collection(event, start, depth + 1)
        if tag and node.start == node.end:
            node.start = tag[0]  # a tag with nothing after it is itself the value
        else:
            node.tag = tag
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _skip_properties(self, event: Any) -> tuple[int, tuple[int, int] | None]:
        """Where the value starts after its anchor and tag, and the span of the tag."""
        at, tag = event.start_mark.index, None
        for _ in range(bool(event.anchor) + bool(event.tag)):
            if match := _TAG.match(self.text, at):
                tag = match.span()
            at = skip(_SPACE, self.text, match.end() if match else skip(_ANCHOR, self.text, at))
        return at, tag

    def _scalar(self, event: Any, start: int, after: int) -> Node:
        value, end = event.value, event.end_mark.index
        if event.tag not in (None, "!"):
            value = yaml_scalars.read_tagged(event.tag, value)
        elif not event.style:
            value = yaml_scalars.read_plain(value)
        if event.style in ("|", ">"):
            end = start + len(self.text[start:end].rstrip())
        elif not event.style and not event.value:
            start = end = end if event.anchor or event.tag else after
        return Node(start, end, value)

    def _alias(self, event: Any, depth: int) -> Node:
        start, end = event.start_mark.index, event.end_mark.index
        target = self.anchors.get(event.anchor)
        if target is None:
            cause = "is inside its own anchor" if event.anchor in self.anchors else "has no anchor"
            raise self._error(f"the alias *{event.anchor} {cause}", "Write the value out.", start)
        check_depth(depth + self.heights.get(target, 0), self.text, start)
        self._count(target)
        if excess := self.expansion.excess:
            raise self._error(f"aliases expand to {excess}", "Use fewer or smaller ones.", start)
        target.aliased = True
        return Node(start, end, target.value, children=target.children, target=target)

    def _count(self, node: Node) -> None:
        """As it is written, with each `<<` and duplicate key, since that is what a copy costs."""
        entries = (node.target or node).entries
        self.expansion.add(None if entries else node.value)
        for entry in entries:
            self.expansion.characters += len(str(entry.key))
            self._count(entry.node)

    def _collection(self, opening: Any, start: int, depth: int) -> Node:
        check_depth(depth, self.text, start)
        is_list = isinstance(opening, events.SequenceStartEvent)
        node = Node(start, start, None, bracketed=bool(opening.flow_style))
        while not isinstance(event := next(self.events), events.CollectionEndEvent):
            entry = self._item(node, event, depth) if is_list else self._pair(event, depth)
            node.add(entry)
            node.end = entry.node.end
        if node.bracketed and self.text[start] in "[{":
            node.end = event.end_mark.index
        if not is_list:
            self._merge(node)
        values = {key: entry.node.value for key, entry in node.children.items()}
        node.value = list(values.values()) if is_list else values
        inner = (self.heights.get(e.node.target or e.node, 0) for e in node.entries)
        self.heights[node] = 1 + max(inner, default=0)
        return node

    def _item(self, parent: Node, event: Any, depth: int) -> Entry:
        if parent.bracketed:
            start = key_end = event.start_mark.index
        else:
            start = skip(_SPACE, self.text, parent.end)
            key_end = start + 1
        return Entry(len(parent.entries), start, key_end, self._node(event, key_end, depth))

    def _pair(self, event: Any, depth: int) -> Entry:
        start = event.start_mark.index
        key = self._node(event, start, depth)
        if isinstance(key.value, dict | list):
            raise self._error(
                "a mapping or a list is used as a key",
                "If this is a template with {{ placeholders }}, fill it in first.",
                start,
            )
        name = event.value if isinstance(event, events.ScalarEvent) else str(key.value)
        colon = skip(_SPACE, self.text, key.end)
        after = colon + 1 if self.text.startswith(":", colon) else key.end
        return Entry(name, start, key.end, self._node(next(self.events), after, depth))

    def _merge(self, node: Node) -> None:
        """Bring in what `<<` names. The mapping's own keys win, then the earlier of a list."""
        inherited: dict[str | int, Entry] = {}
        for entry in node.entries:
            if self.text[entry.start : entry.key_end] != "<<":
                continue
            node.children.pop("<<", None)
            sources = [entry.node]
            if isinstance(entry.node.value, list):
                sources = [item.node for item in entry.node.children.values()]
            for source in reversed(sources):
                if not isinstance(source.value, dict):
                    hint = "Follow it with the alias of a mapping, as in '<<: *defaults'."
                    raise self._error("'<<' can only merge mappings", hint, entry.start)
                inherited |= source.children
        node.children = inherited | node.children

    def _error(self, message: str, hint: str, at: int) -> GpufitError:
        return GpufitError(message, hint, line=line_number(self.text, at))

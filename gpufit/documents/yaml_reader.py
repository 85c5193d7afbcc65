"""Build the tree from the events of a YAML parser. No tag is ever constructed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.documents import yaml_scalars
from gpufit.documents.expansion import Expansion
from gpufit.documents.text import line_number, skip
from gpufit.documents.tree import Entry, InvalidSyntaxError, Node, check_depth, no_settings
from gpufit.documents.yaml_parsers import PARSERS, Parser

_SPACE = re.compile(r"(?:[ \t\r\n\x85\u2028\u2029]+|#[^\r\n\x85\u2028\u2029]*)*")
_TAG = re.compile(r"!\S*[ \t]*")


def read_documents(text: str, parsers: Sequence[Parser] = PARSERS) -> tuple[list[Node], Parser]:
    """The documents of a file, and the first parser that could read them."""
    errors = []
    for parser in parsers:
        try:
            return _Reader(text, parser(text)).documents(), parser
        except InvalidSyntaxError as error:
            errors.append(error)
    # A parser that stopped earlier than another stopped at something valid.
    raise max(errors, key=lambda error: error.line or 0)


def the_config(documents: list[Node], text: str) -> Node:
    """The one document that holds settings."""
    documents = [node for node in documents if node.value is not None]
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


def _kind(event: Any) -> str:
    """The name of an event's class, which is the same in PyYAML and ruamel.yaml."""
    return type(event).__name__.removesuffix("Event")


class _Reader:
    def __init__(self, text: str, events: Iterator[Any]) -> None:
        self.text = text
        self.events = events
        self.anchors: dict[str, Node | None] = {}  # None until the anchored value is complete
        self.heights: dict[Node, int] = {}  # the levels of a collection, with aliases expanded
        self.expansion = Expansion()

    def documents(self) -> list[Node]:
        return [
            self._node(next(self.events), event.end_mark.index, depth=0)
            for event in self.events
            if _kind(event) == "DocumentStart"
        ]

    def _node(self, event: Any, after: int, depth: int) -> Node:
        """Read one value. An empty one, which has no place of its own, is put at `after`."""
        if _kind(event) == "Alias":
            return self._alias(event, depth)
        if event.anchor:
            self.anchors[event.anchor] = None
        start, tag = self._skip_properties(event)
        if _kind(event) == "Scalar":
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
                tag, at = match.span(), match.end()
            elif self.text.startswith("&", at):
                at += len(f"&{event.anchor}")
            at = skip(_SPACE, self.text, at)
        return at, tag

    def _scalar(self, event: Any, start: int, after: int) -> Node:
        value, end = event.value, event.end_mark.index
        if event.tag not in (None, "!"):
            value = yaml_scalars.read_tagged(event.tag, value)
        elif not event.style or event.tag:  # after a bare `!`, PyYAML ignores quotes
            value = yaml_scalars.read_plain(value)
        if event.style in ("|", ">"):
            end = start + len(self.text[start:end].rstrip(" \r\n"))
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
        is_list = _kind(opening) == "SequenceStart"
        node = Node(start, start, None, bracketed=bool(opening.flow_style))
        while _kind(event := next(self.events)) not in ("SequenceEnd", "MappingEnd"):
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
        name = event.value if _kind(event) == "Scalar" else str(key.value)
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

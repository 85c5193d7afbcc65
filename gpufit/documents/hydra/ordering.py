"""Move `_self_` down a `defaults` list, so that a file's own values win over more entries."""

from __future__ import annotations

from collections.abc import Iterator

from gpufit.documents.editor import Editor
from gpufit.documents.hydra.entries import SELF
from gpufit.documents.text import insert, line_end, line_start, remove_lines
from gpufit.documents.tree import Entry, Node

_MOST_PLACES = 50


def with_self_later(editor: Editor) -> Iterator[str]:
    """Yields the text with `_self_` in each later place, the nearest first.

    The nearest that serves is the best: an experiment further down must go on winning.
    """
    index = self_index(editor)
    if index is not None:
        defaults = editor.node_at(("defaults",))
        own, *later = defaults.entries[index:]
        for after in later[:_MOST_PLACES]:
            yield _moved(editor, defaults, own, after)


def self_index(editor: Editor) -> int | None:
    listed = editor.root.children.get("defaults")
    items = [entry.node.value for entry in listed.node.entries] if listed else []
    return items.index(SELF) if SELF in items else None


def _moved(editor: Editor, defaults: Node, own: Entry, after: Entry) -> str:
    text = editor.text
    if defaults.bracketed:
        twice = editor.reparse(insert(text, after.node.end, f", {editor.source(own.node)}"))
        defaults = twice.node_at(("defaults",))
        return twice.remove(defaults, defaults.children[own.key])
    line = text[line_start(text, own.start) : line_end(text, own.node.end)]
    twice_written = insert(text, line_end(text, after.node.end), f"\n{line}")
    return remove_lines(twice_written, own.start, own.node.end)

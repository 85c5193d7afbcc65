"""Shell code, parsed by tree-sitter's Bash grammar."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, islice, pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from gpufit.documents.shell.words import Piece, Span, Word
from gpufit.documents.tree import syntax_error

# The grammar lets such a comment run on past its closing backtick.
_COMMENT_IN_BACKTICKS = re.compile(r"(?<=[ \t])` *#[^`\n]*`(?=\s)")
# People leave these in a script for the reader to fill in. To the shell they are redirections.
_PLACEHOLDER = re.compile(
    r"(?<=[=/])<[A-Za-z][^<>\n\"'`$]*>|(?<= )<[A-Za-z][\w /.-]*(?<! )>(?![^\s/])"
)
# It also splits a word such as $A/$B.txt wrongly, so it never sees a variable without braces.
_BEFORE_A_NAME = re.compile(r"(?<!\$)\$(?=\w)", re.A)
_OF_ONE_LINE = (
    "command",
    "declaration_command",
    "unset_command",
    "variable_assignments",
    "file_redirect",
)
_MOST_PARSES = 50
_ESCAPES = {
    "": re.compile(r"\\.", re.S),
    '"': re.compile(r'\\[$`"\\\n]'),
    "<<": re.compile(r"\\[$`\\\n]"),
}


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


class Code:
    """The script, or text that it has a shell run, as with `eval`. Offsets count characters."""

    def __init__(self, source: Word) -> None:
        self._pieces = [piece for piece in source.pieces if piece.text]
        self._starts = [0, *accumulate(len(piece.text) for piece in self._pieces)]
        self.text = "".join(p.text if p.is_known else "_" * len(p.text) for p in source.pieces)
        masked = _COMMENT_IN_BACKTICKS.sub(lambda found: " " * len(found[0]), self.text)
        masked = _PLACEHOLDER.sub(lambda found: "_" * len(found[0]), masked)
        masked = _BEFORE_A_NAME.sub("_", masked)
        self._masked = re.sub(r"[^\x00-\x7f]", "_", masked)  # so that a character is one byte
        self.root = self._parsed()

    def _parsed(self) -> Node:
        """The grammar may run a command on into the next line. A semicolon there stops it."""
        data = bytearray(f"{self._masked}\n\n".encode())  # the last line may end in a backslash
        for _ in range(_MOST_PARSES):
            root = _parser().parse(bytes(data)).root_node
            ends = list(self._missed_ends(root))
            if not ends:
                return root
            for end in ends:
                data[end] = ord(";")
        raise syntax_error("Bash", "the ends of its commands cannot be told", None)

    def _missed_ends(self, root: Node) -> Iterator[int]:
        nodes = [root]
        while nodes:
            node = nodes.pop()
            children = [child for child in node.children if child.type != "comment"]
            nodes += [c for c in children if c.start_point[0] != c.end_point[0]]
            pairs = pairwise(children if node.type in _OF_ONE_LINE else ())
            yield from islice((a.end_byte for a, b in pairs if "\n" in self.between(a, b)), 1)

    def of(self, node: Node | None) -> str:
        return self.text[node.start_byte : node.end_byte] if node else ""

    def between(self, one: Node, other: Node) -> str:
        """What separates two nodes, without the line breaks that are escaped."""
        return self._masked[one.end_byte : other.start_byte].replace("\\\n", "")

    def span(self, start: int, end: int) -> Span | None:
        """Where in the script a stretch of this code is written, if it is written there."""
        pieces = self._cut(start, end)
        if not (pieces and pieces[0].spans and pieces[-1].spans):
            return None
        first, last = pieces[0].spans[-1], pieces[-1].spans[-1]
        return first[0], max(first[1], last[1])  # its end may come from an earlier variable

    def mark(self, start: int, end: int) -> Piece:
        """The piece for a quotation mark."""
        span = self.span(start, end)
        return Piece("", (span,) if span else ())

    def literal(self, start: int, end: int, quoting: str) -> Iterator[Piece]:
        """The pieces of text without expansions, less the backslashes that this quoting removes."""
        escapes = _ESCAPES[quoting].finditer(self.text, start, end) if quoting in _ESCAPES else ()
        for escape in escapes:
            yield from self._unsplit(start, escape.start())
            if escape[0] != "\\\n":
                yield Piece(escape[0][1], self.mark(*escape.span()).spans)
            start = escape.end()
        yield from self._unsplit(start, end)

    def _cut(self, start: int, end: int) -> tuple[Piece, ...]:
        first, last = bisect_right(self._starts, start) - 1, bisect_left(self._starts, end)
        around, at = Word(tuple(self._pieces[first:last])), self._starts[first]
        return around.cut(start - at, end - at).pieces if start < end else ()

    def _unsplit(self, start: int, end: int) -> Iterator[Piece]:
        for piece in self._cut(start, end):
            yield Piece(piece.text, piece.spans, piece.is_verbatim, piece.is_known)

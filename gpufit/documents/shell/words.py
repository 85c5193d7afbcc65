"""The text that a shell expands, in pieces that remember where each was written."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

Span = tuple[int, int]


@dataclass(frozen=True)
class Piece:
    """A stretch of text. One without any stands for a quotation mark."""

    text: str
    # Where it is used, where that variable is used, and so on inwards to where it is written.
    spans: tuple[Span, ...] = ()
    is_verbatim: bool = False  # the last span holds just this text
    is_known: bool = True  # or else only a run could tell, and the text describes it
    splits: bool = False  # at blanks, into several words

    def cut(self, start: int, end: int) -> Piece:
        if not self.is_known:
            return self
        spans = self.spans
        if self.is_verbatim:
            spans = (*spans[:-1], (spans[-1][0] + start, spans[-1][0] + end))
        return replace(self, text=self.text[start:end], spans=spans)


NEXT_ITEM = Piece(" ", splits=True)
"""Stands after each item of an array, and is told from a blank by its identity."""


@dataclass(frozen=True)
class Word:
    """An argument of a command, or the value of a variable."""

    pieces: tuple[Piece, ...] = ()

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def is_known(self) -> bool:
        return all(piece.is_known for piece in self.pieces)

    @property
    def known_start(self) -> str:
        """The text up to the first piece that is unknown."""
        known = next((n for n, piece in enumerate(self.pieces) if not piece.is_known), None)
        return Word(self.pieces[:known]).text

    def cut(self, start: int = 0, end: int | None = None) -> Word:
        """The part between two offsets of the text, without quotation marks."""
        end = len(self.text) if end is None else end
        pieces, at = [], 0
        for piece in self.pieces:
            size = len(piece.text)
            if size and start < at + size and at < end:
                pieces.append(piece.cut(max(start - at, 0), min(end - at, size)))
            at += size
        return Word(tuple(pieces))

    def spans(self) -> list[Span]:
        """What stands for the whole word in the command, in the variable behind that, and so on."""
        if not self.pieces:
            return []
        ends = zip(self.pieces[0].spans, self.pieces[-1].spans, strict=False)
        return [(first[0], last[1]) for first, last in ends if first[0] < last[1]]


def unknown(description: str, span: Span | None = None) -> Word:
    return Word((Piece(description or "?", (span,) if span else (), is_known=False),))


def known(text: str) -> Word:
    return Word((Piece(text),))


def as_array(items: Iterable[Word]) -> Word:
    return Word(tuple(piece for item in items for piece in (*item.pieces, NEXT_ITEM)))


def items_of(value: Word) -> list[Word]:
    """The items of an array. Any other value is an array of one."""
    items: list[Word] = []
    start = 0
    for at, piece in enumerate(value.pieces):
        if piece is NEXT_ITEM:
            items.append(Word(value.pieces[start:at]))
            start = at + 1
    return [*items, Word(value.pieces[start:])] if value.pieces[start:] else items


def split(pieces: Sequence[Piece]) -> list[Word]:
    """The words that the shell makes of expanded text."""
    words: list[list[Piece]] = [[]]
    for piece in pieces:
        if not (piece.splits and piece.is_known):
            words[-1].append(piece)
            continue
        for part in re.finditer(r"([ \t\n]+)|[^ \t\n]+", piece.text):
            if part[1]:
                words.append([])
            else:
                words[-1].append(piece.cut(*part.span()))
    return [Word(tuple(word)) for word in words if word]


def either(one: Word, other: Word) -> Word:
    """What is known of a value that may be either: the words that both begin with."""
    if one == other:
        return one
    shared = 0
    for mine, theirs in zip(one.pieces, other.pieces, strict=False):
        if mine != theirs:
            break
        shared += 1
    start, rests = one.pieces[:shared], [Word(value.pieces[shared:]) for value in (one, other)]
    gap = () if not start or start[-1] is NEXT_ITEM else (Piece(" "),)
    if gap and any(rest.text[:1].strip() for rest in rests):
        start, gap, rests = (), (), [one, other]
    choices = " or ".join(rest.text.strip()[:100] or "nothing" for rest in rests)
    end = (NEXT_ITEM,) if start and not gap else ()
    return Word((*start, *gap, *unknown(choices).pieces, *end))

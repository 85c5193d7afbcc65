"""From the nodes of a command to its words: quotes, variables, arithmetic. Nothing is run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tree_sitter import Node

from gpufit.documents.shell.arithmetic import calculate
from gpufit.documents.shell.scope import Scope
from gpufit.documents.shell.syntax import Code
from gpufit.documents.shell.words import NEXT_ITEM, Piece, Word, items_of, known, split, unknown

_EXPANSIONS = ("simple_expansion", "expansion", "arithmetic_expansion", "command_substitution")
_DEFAULTS = (":-", "-", ":=", "=")
_PLAIN = ("word", "number", "variable_name", "=")
_ESCAPE_OR_VARIABLE = re.compile(r"\\.|\$\$|\$([A-Za-z_]\w*|\d)", re.A | re.S)
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_OPERAND = re.compile(r"\$\{(\w+)\}|\$?\b([A-Za-z_]\w*)|\$(\d)")
_MENTION = re.compile(r"\$\{[#!]?(\w+)")
_LONGEST_DESCRIPTION = 2000


@dataclass(frozen=True)
class Expander:
    code: Code
    scope: Scope

    def words(self, nodes: Sequence[Node]) -> list[Word]:
        pieces: list[Piece] = []
        for earlier, node in zip([None, *nodes], nodes, strict=False):
            if earlier and self.code.between(earlier, node):
                pieces.append(NEXT_ITEM)
            pieces += self._pieces(node, quoted=False)
        return split(pieces)

    def value(self, node: Node | None) -> Word:
        """The node as one word, as on the right of an assignment."""
        pieces = self._pieces(node, quoted=False) if node else ()
        return Word(tuple(replace(piece, splits=False) for piece in pieces if piece.text))

    def here_document(self, body: Node, start: int, is_quoted: bool) -> Word:
        if is_quoted:
            return Word(tuple(self.code.literal(start, body.end_byte, "'")))
        return Word(tuple(self._interpolated(body.children, start, body.end_byte, "<<")))

    def calculation(self, expression: str) -> Word:
        written_out = self._written_out(expression, _OPERAND)
        number = calculate(written_out)
        return unknown(f"$(({written_out}))") if number is None else known(str(number))

    def _pieces(self, node: Node, quoted: bool) -> Iterator[Piece]:
        code, start, end = self.code, node.start_byte, node.end_byte
        quoting = '"' if quoted else ""
        if node.type in _EXPANSIONS:
            yield from self._expansion(node, quoted)
        elif node.type == "string":
            inner = list(self._interpolated(node.children, start + 1, end - 1, '"'))
            is_array = re.fullmatch(r'"\$(@|\{@\}|\{\w+\[@\]\})"', code.of(node))
            yield from inner if is_array else self._in_quotes(node, inner)
        elif node.type in ("raw_string", "ansi_c_string") and not quoted:
            start += code.of(node).index("'") + 1
            yield from self._in_quotes(node, list(code.literal(start, end - 1, "'")))
        elif node.type in ("concatenation", "command_name", "variable_assignment", "number"):
            for child in node.children:
                if child.type not in _PLAIN:
                    yield from self._text(start, child.start_byte, quoting)
                    yield from self._pieces(child, quoted)
                    start = child.end_byte
            yield from self._text(start, end, quoting)
        elif node.type in ("process_substitution", "brace_expression", "ERROR"):
            yield from unknown(self._description(node), code.span(start, end)).pieces
        else:
            yield from self._text(start, end, quoting)

    def _text(self, start: int, end: int, quoting: str) -> Iterator[Piece]:
        """The pieces of a stretch in which the only expansions are variables without braces."""
        for found in _ESCAPE_OR_VARIABLE.finditer(self.code.text, start, end):
            if found[1]:
                yield from self.code.literal(start, found.start(), quoting)
                value = self.scope.get(found[1])
                first = unknown(found[0]) if value is None else _item(value, 0)
                yield from self._used(_loose(first), *found.span(), quoted=bool(quoting))
                start = found.end()
        yield from self.code.literal(start, end, quoting)

    def _in_quotes(self, node: Node, inner: list[Piece]) -> list[Piece]:
        start, end = node.start_byte, node.end_byte
        return [self.code.mark(start, start + 1), *inner, self.code.mark(end - 1, end)]

    def _interpolated(
        self, children: Sequence[Node], start: int, end: int, quoting: str
    ) -> Iterator[Piece]:
        for child in children:
            if child.type in _EXPANSIONS:
                yield from self._text(start, self._start_of(child), quoting)
                yield from self._expansion(child, quoted=True)
                start = child.end_byte
        yield from self._text(start, end, quoting)

    def _start_of(self, expansion: Node) -> int:
        """In a string, the grammar counts the blanks before an expansion as part of it."""
        return expansion.end_byte - len(self.code.of(expansion).lstrip(" \t\n\\"))

    def _expansion(self, node: Node, quoted: bool) -> Iterator[Piece]:
        value = self._result(node, quoted) or unknown(self._description(node))
        return self._used(value, self._start_of(node), node.end_byte, quoted)

    def _used(self, value: Word, start: int, end: int, quoted: bool) -> Iterator[Piece]:
        span = self.code.span(start, end)
        for piece in value.pieces:
            if piece is NEXT_ITEM:
                yield piece
            else:
                spans = (span, *piece.spans) if span else piece.spans
                yield replace(piece, spans=spans, splits=piece.splits and not quoted)

    def _result(self, node: Node, quoted: bool) -> Word | None:
        """None if only a run could tell. Its pieces split wherever the use is not quoted."""
        if node.type == "command_substitution":
            printed = self._printed(node)
            return None if printed is None else _loose(known(printed))
        if node.type == "arithmetic_expansion":
            first, *_, last = node.children
            return self.calculation(self.code.text[first.end_byte : last.start_byte])
        name, *rest = node.children[1 : -1 if node.type == "expansion" else None] or [node]
        value, sign = self._variable(name), self.code.of(rest[0]) if rest else ""
        is_set = value is not None and (bool(value.text) or not sign.startswith(":"))
        if not sign or (is_set and sign in (*_DEFAULTS, ":?", "?")):
            return value and _loose(value)
        if sign not in (*_DEFAULTS, ":+", "+") or (value and not value.is_known):
            return None
        if sign.endswith("+") and not is_set:
            return Word()
        given = Word(tuple(piece for part in rest[1:] for piece in self._given(part, quoted)))
        if sign.endswith("="):
            self.scope.variables[self.code.of(name)] = given.cut()
        return given

    def _given(self, node: Node, quoted: bool) -> Iterator[Piece]:
        """The pieces of a variable's default, which splits at blanks outside its own quotes."""
        for part in node.children if node.type == "concatenation" else [node]:
            pieces = Word(tuple(self._pieces(part, quoted)))
            yield from (_loose(pieces) if part.type == "word" else pieces).pieces

    def _variable(self, node: Node) -> Word | None:
        name, index = node.child_by_field_name("name"), node.child_by_field_name("index")
        value = self.scope.get(self.code.of(name or node))
        sign = self.code.of(index or node)
        if value is None or sign == "@":
            return value
        if sign == "*":
            items = [item.cut() for item in items_of(value)]
            return Word(tuple(p for item in items for p in (Piece(" "), *item.pieces))[1:])
        if index and value.text.startswith("["):  # an associative array
            return _item_named(value, self.value(index))
        position = self.calculation(sign) if index else known("0")
        if not position.is_known:
            return unknown(f"one of {value.text.strip()}")
        return _item(value, int(position.text))

    def _printed(self, substitution: Node) -> str | None:
        """The output of `expr`, and of the commands with which scripts find their own folder."""
        printed, scope = None, self.scope.copy()
        for command in _commands_in(substitution):
            words = replace(self, scope=scope).words(command.named_children)
            if command.type != "command" or not all(word.is_known for word in words):
                return None
            match [word.text for word in words if not word.text.startswith("-")]:
                case ["dirname", path]:
                    printed = os.path.dirname(path) or "."  # noqa: PTH120
                case ["realpath" | "readlink", path]:
                    printed = joined(scope.folder, path)
                case ["expr", *_]:
                    number = calculate(" ".join(word.text for word in words[1:]))
                    printed = None if number is None else str(number)
                case ["cd", path]:
                    scope.folder = joined(scope.folder, path)
                case ["pwd"]:
                    printed = scope.folder
                case _:
                    return None
        return printed

    def _description(self, node: Node) -> str:
        """Its text with the values that it depends on, so that a change to one of them shows."""
        text = self.code.text[self._start_of(node) : node.end_byte]
        written_out = self._written_out(text, _VARIABLE)
        values = [self.scope.get(name) for name in _MENTION.findall(written_out)]
        return written_out + "".join(f" of {value.text[:100]}" for value in values[:9] if value)

    def _written_out(self, text: str, variable: re.Pattern[str]) -> str:
        def value_of(found: re.Match[str]) -> str:
            value = self.scope.get(found[found.lastindex or 0])
            if value is None:
                return found[0]
            is_compound = not found[0].startswith("$") and not value.text.isdecimal()
            return f"({value.text[:200]})" if is_compound else value.text[:200]

        return variable.sub(value_of, text[:_LONGEST_DESCRIPTION])


def joined(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, path))  # noqa: PTH118


def _item(value: Word, position: int) -> Word:
    return next(iter(items_of(value)[position:]), Word() if value.is_known else value).cut()


def _item_named(array: Word, name: Word) -> Word:
    start = f"[{name.text}]="
    named = [item.cut(len(start)) for item in items_of(array) if item.text.startswith(start)]
    return named[-1] if named and name.is_known else unknown(f"one of {array.text.strip()}")


def _loose(value: Word) -> Word:
    """The value as an expansion gives it, with blanks that split it unless that is quoted."""
    return Word(
        tuple(p if p is NEXT_ITEM or not p.text else replace(p, splits=True) for p in value.pieces)
    )


def _commands_in(node: Node) -> Iterator[Node]:
    for child in node.named_children:
        if child.type in ("list", "redirected_statement"):
            yield from _commands_in(child)
        elif child.type != "file_redirect":
            yield child

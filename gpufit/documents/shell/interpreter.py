"""The commands that a script starts, and all else that it does with its values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tree_sitter import Node

from gpufit.core.errors import GpufitError
from gpufit.core.folders import find_file
from gpufit.documents.encoding import decode
from gpufit.documents.expansion import MAX_CHARACTERS, MAX_VALUES
from gpufit.documents.reading import read_limited
from gpufit.documents.shell import builtins, conditions
from gpufit.documents.shell.flow import Flow, Outcome
from gpufit.documents.shell.scope import Scope
from gpufit.documents.shell.syntax import Code
from gpufit.documents.shell.words import Piece, Word, known, unknown
from gpufit.documents.text import line_number, split_lines
from gpufit.documents.tree import MAX_DEPTH, too_deep

_SHELLS = ("bash", "sh", "zsh", "sbatch")
_LOOPS = ("for_statement", "c_style_for_statement", "while_statement")
# What these count for against the limit, so that the time to follow a script is bounded too.
_PIECES_PER_CALL = 200
_VARIABLES_PER_PIECE = 20
_IN_BACKGROUND = re.compile(r"[ \t]*&(?![&>])")
# In a DeepSpeed config that the script writes, these have to follow the command's own.
_STATES_THE_BATCH = re.compile(r"""\s*"?\w*(batch_size|accumulation)\w*"?\s*:""")


@dataclass(frozen=True)
class Invocation:
    """A command, as the script would start it."""

    words: Sequence[Word]
    environment: Mapping[str, Word]
    start: int  # in the script
    end: int
    folder: str
    is_reached: bool  # or else it is in a branch that is not taken, or a function never called
    is_one_of_many: bool  # a loop starts it in the background, without waiting for it


class Interpreter(Flow):
    def __init__(self, text: str, path: Path) -> None:
        super().__init__(
            Code(Word((Piece(text, ((0, len(text)),), is_verbatim=True),))), Scope(path)
        )
        self.invocations: list[Invocation] = []
        self.other_effects: list[
            object
        ] = []  # the files that it opens, the tests that stay open...
        self.written: list[str] = []  # the files that its redirections write
        self.errors: list[tuple[int, int]] = []  # the spans that are no valid code
        self._text, self._span = text, (0, 0)
        self._functions: dict[str, tuple[Code, Node]] = {}
        self._called: set[str] = set()
        self._calling: list[str] = []
        self._depth = self._pieces = self._characters = 0
        self._starts_many = False
        self.follow(self.code.root)
        for name in [name for name in self._functions if name not in self._called]:
            with self.apart(is_reached=False):
                self._call(name, [unknown("$@")])

    def follow(self, node: Node) -> Outcome:
        self._depth += 1
        span = self.code.span(node.start_byte, node.end_byte)
        self._span = span or self._span
        self._pieces += len(self.scope.variables) // _VARIABLES_PER_PIECE  # a branch copies them
        self._count([])
        if self._depth > MAX_DEPTH:
            raise too_deep(self._line)
        if span and _is_invalid(node):
            self.errors.append(span)
        started_many = self._starts_many
        self._starts_many = started_many or self._is_left_running_by_a_loop(node)
        outcome = self._statement(node)
        self._depth, self._starts_many = self._depth - 1, started_many
        return outcome

    def _is_left_running_by_a_loop(self, node: Node) -> bool:
        if not _IN_BACKGROUND.match(self.code.text, node.end_byte):
            return False
        loop = node.parent
        while loop and loop.type not in _LOOPS:
            loop = loop.parent
        return loop is not None and not re.search(r"\bwait\b", self.code.of(loop))

    def _statement(self, node: Node) -> Outcome:
        field = node.child_by_field_name
        match node.type:
            case "command":
                return self._command(node.named_children)
            case "redirected_statement":
                return self._redirected(field("body"), node.children_by_field_name("redirect"))
            case "variable_assignment":
                self._assign(node)
            case "declaration_command" | "unset_command":
                self._declare(node)
            case "function_definition":
                self._functions[self.code.of(field("name"))] = self.code, field("body") or node
            case "list":
                return self.follow_list(node)
            case "if_statement":
                self.follow_if(node)
            case "case_statement":
                items = [child for child in node.children if child.type == "case_item"]
                self.follow_case(self.expander.value(field("value")), items)
            case kind if kind in _LOOPS:
                self.follow_loop(node)
            case "test_command" | "compound_statement" if self.code.of(node).startswith("(("):
                return builtins.evaluate(self.code.of(node)[2:-2], self.expander)
            case "test_command":
                if (outcome := conditions.outcome(node, self.expander)) is None:
                    self.other_effects.append(self.expander.calculation(self.code.of(node)).text)
                return outcome
            case "negated_command":
                return conditions.negated(self.follow_all(node.children))
            case "subshell" | "pipeline":
                with self.apart():
                    self.follow_all(node.children)
            case _:
                return self.follow_all(node.children)
        return None

    def _assign(self, node: Node) -> str:
        name = builtins.assign(node, self.expander)
        self._count([self.scope.variables[name]])
        return name

    def _declare(self, node: Node) -> None:
        for child in node.named_children:
            is_given = child.type == "variable_assignment"
            name = self._assign(child) if is_given else self.code.of(child)
            builtins.declare(node.children[0].type, name, self.expander)

    def _redirected(self, body: Node | None, redirects: Sequence[Node]) -> Outcome:
        """The grammar takes the arguments that follow a redirection for further targets."""
        arguments: list[Node] = []
        given = None
        for redirect in redirects:
            targets = redirect.children_by_field_name("destination")
            arguments += targets[1:]
            names = [word.text for word in self.expander.words(targets[:1])]
            self.other_effects += names
            self.written += names if ">" in self.code.of(redirect)[:2] else []
            given = self._here_document(redirect) or given
        if body and body.type == "command":
            return self._command([*body.named_children, *arguments], given, prints=False)
        if arguments and body:  # they belong to the last command of a list or a pipeline
            self.errors += filter(None, [self.code.span(body.start_byte, body.end_byte)])
        return self.follow(body) if body else None

    def _here_document(self, redirect: Node) -> Word | None:
        parts = {child.type: child for child in redirect.children}
        if "heredoc_body" not in parts:
            return None
        body, opening = parts["heredoc_body"], self.code.of(parts["heredoc_start"])
        start = self.code.text.rfind("\n", 0, body.start_byte) + 1
        return self.expander.here_document(body, start, not re.fullmatch(r"\w+", opening))

    def _command(
        self, nodes: Sequence[Node], given: Word | None = None, prints: bool = True
    ) -> Outcome:
        nodes = [node for node in nodes if not node.type.endswith(("comment", "redirect"))]
        count = next(
            (n for n, node in enumerate(nodes) if node.type != "variable_assignment"), None
        )
        if count is None:
            return self.follow_all(nodes)
        words = self.expander.words(nodes[count:])
        self._count(words)
        if not words or (prints and words[0].text in ("echo", "printf")):
            return None
        self._span = self.code.span(nodes[0].start_byte, nodes[-1].end_byte) or self._span
        if words[0].text in self._functions:
            self._call(words[0].text, words[1:])
        elif code := _code_in(words, given):
            self._run(code, keeps_variables=words[0].text == "eval")
        elif words[0].text in ("source", ".") and words[1:]:
            self._source(words[1].text)
        elif not builtins.run_builtin(words, given, self.expander):
            self._start(words, nodes[:count], given)
        return {"true": True, "false": False, "getopts": bool(self.scope.arguments) and None}.get(
            words[0].text
        )

    def _start(self, words: list[Word], assignments: Sequence[Node], given: Word | None) -> None:
        with self.apart():
            names = [*self.scope.exported, *map(self._assign, assignments)]
            variables = self.scope.variables
        environment = {name: variables[name] for name in names if name in variables}
        is_reached = self.is_reached and not self.scope.has_ended
        self.invocations.append(
            Invocation(
                words, environment, *self._span, self.scope.folder, is_reached, self._starts_many
            )
        )
        lines = split_lines(given.text) if given else []
        self.other_effects += [line for line in lines if not _STATES_THE_BATCH.match(line)]

    def _source(self, name: str) -> None:
        """Its values are read, but have no place in this script."""
        path = find_file(name, self.scope.script, self.scope.folder)
        if path and str(path) not in self._calling and path.name != "activate":
            with suppress(OSError, GpufitError):
                text = "\n".join(split_lines(decode(read_limited(path))))
                self._calling.append(str(path))
                self._run(known(text), keeps_variables=True)
                self._calling.pop()

    def _run(self, source: Word, keeps_variables: bool) -> None:
        code, scope = self.code, self.scope
        self.code, self.scope = Code(source), scope if keeps_variables else scope.copy()
        self.follow(self.code.root)
        self.code, self.scope = code, self.scope if keeps_variables else scope

    def _call(self, name: str, arguments: list[Word]) -> None:
        if name in self._calling:
            return
        self._called.add(name)
        self._pieces += _PIECES_PER_CALL
        code, outer = self.code, self.scope
        (self.code, body), self.scope = self._functions[name], outer.called_with(arguments)
        self._calling.append(name)
        self.follow(body)
        self._calling.pop()
        self.code, self.scope = code, self.scope.returned_to(outer)

    def _count(self, words: Sequence[Word]) -> None:
        pieces = list(chain.from_iterable(word.pieces for word in words))
        self._pieces += 1 + sum(len(piece.spans) or 1 for piece in pieces)
        self._characters += sum(len(piece.text) for piece in pieces)
        if self._pieces > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise GpufitError(
                "the script's variables and functions expand to too much",
                "Give a shorter script with the training command, or the command itself after --.",
                line=self._line,
            )

    @property
    def _line(self) -> int:
        return line_number(self._text, self._span[0])


def _is_invalid(node: Node) -> bool:
    """Whether the statement itself is at fault, and not merely one that it holds."""
    if node.is_error or node.type in ("command", "variable_assignment", "declaration_command"):
        return node.has_error
    return node.type != "program" and any(c.is_error or c.is_missing for c in node.children)


def _code_in(words: Sequence[Word], given: Word | None) -> Word | None:
    """The code that a command has a shell run: by eval, `bash -c`, `sbatch --wrap` or its input."""
    if words[0].text == "eval":
        return Word(tuple(_with_blanks(words[1:])))
    shell = next((n for n, word in enumerate(words) if Path(word.text).name in _SHELLS), None)
    if shell is None:
        return None
    for option, value in zip(words[shell + 1 :], [*words[shell + 2 :], None], strict=False):
        if option.known_start.startswith("--wrap="):
            return option.cut(len("--wrap="))
        if re.fullmatch(r"-[a-z]*c|--wrap", option.text):
            return value
    return given


def _with_blanks(words: Sequence[Word]) -> Iterator[Piece]:
    for word in words:
        yield from (*word.pieces, Piece(" "))

"""A shell script as a config: the settings of its training command."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from gpufit.core.errors import GpufitError
from gpufit.documents.parsed import Interpreted
from gpufit.documents.shell.commands.choice import training_command
from gpufit.documents.shell.commands.command import Command
from gpufit.documents.shell.commands.doubts import doubts_about_words
from gpufit.documents.shell.commands.neighbours import Neighbours
from gpufit.documents.shell.editing import CommandEditor
from gpufit.documents.shell.interpreter import Interpreter, Invocation
from gpufit.documents.shell.surroundings import doubts_about
from gpufit.documents.shell.words import Word
from gpufit.documents.text import line_end, line_number, splice, split_lines
from gpufit.documents.tree import no_settings, syntax_error, too_deep
from gpufit.documents.values import KeyPath, dotted


def parse(text: str, path: Path, line: int | None) -> Script:
    if not re.search(r"(?m)^\s*[^#\s]", text.replace("\r", "\n")):
        raise no_settings()
    return Script(text, Neighbours(path), line)


class Script(Interpreted):
    """Its offsets are those of the text with LF line ends, until a splice is made."""

    def __init__(
        self, text: str, neighbours: Neighbours, line: int | None, used: Set[str] | None = None
    ) -> None:
        """`used` are the variables that the script referred to before any edit."""
        self._used = used or set(re.findall(r"\$\{?(\w+)", text))
        self.text, self._neighbours, self._line = text, neighbours, line
        self._plain = "\n".join(split_lines(text))
        try:
            self._followed = Interpreter(self._plain, neighbours.path)
        except RecursionError:
            raise too_deep(None) from None
        self._line_at = partial(line_number, self._plain)
        self.command = self._training_command()
        self.data = self.command.data
        program = self.command.program
        self.program = replace(
            program,
            doubts=[
                *program.doubts,
                *doubts_about_words(self.command),
                *doubts_about(self.command, self._followed, self._line_at),
            ],
            assumptions=[*program.assumptions, *self._assumptions()],
        )

    def _training_command(self) -> Command:
        errors = self._followed.errors
        try:
            command = training_command(
                self._followed.invocations, self._neighbours, self._line_at, self._line
            )
        except GpufitError as error:
            if not errors or error.line:
                raise
            raise self._invalid(errors[0][0]) from None
        own = command.invocation
        for start, end in errors:
            if start <= line_end(self._plain, own.end) and own.start <= end:
                raise self._invalid(start)
        return command

    def _invalid(self, at: int) -> GpufitError:
        cause = "a quote, a bracket or a block that starts here cannot be followed"
        return syntax_error("Bash", cause, self._line_at(at))

    def _assumptions(self) -> list[str]:
        if not re.search(r"\$\{?[@*1-9]|\$\{\w+:?[-=]", self._plain):
            return []
        return ["The script is run with no arguments, and its variables take their defaults."]

    def position(self, key: KeyPath) -> int | None:
        argument = self.command.argument_at(key)
        spans = argument.words[0].cut(0, 1).spans() if argument else []
        return self._in_original(spans[-1][0]) if spans else None

    def inherited_from(self, key: KeyPath) -> tuple[Path, int | None] | None:
        command = self.command
        if command.argument_at(key):
            return None
        if command.composition:
            return command.composition.origin(key)
        option = command.options.options.get(dotted(key))
        return (command.script, option.line) if option and command.script else None

    def can_write(self, key: KeyPath) -> bool:
        command = self.command
        if argument := command.argument_at(key):
            return argument.form != "--no-switch" or bool(
                command.parts.framework or command.takes_booleans
            )
        return command.takes_new(key)

    def reparse(self, text: str) -> Script:
        """Lines that were added above the command may have moved it."""
        line = None
        if self._line is not None:
            start = self._in_original(self.command.invocation.start)
            is_moved = not text.startswith(self.text[:start])
            added = len(split_lines(text)) - len(split_lines(self.text)) if is_moved else 0
            line = line_number(self.text, start) + added
        return Script(text, self._neighbours, line, self._used)

    def attempts(self, key: KeyPath, value: object) -> Iterator[str]:
        for start, end, new in dict.fromkeys(
            CommandEditor(self._plain, self.command).splices(key, value)
        ):
            yield splice(self.text, self._in_original(start), self._in_original(end), new)

    @cached_property
    def side_effects(self) -> object:
        followed, own = self._followed, self.command.invocation
        others = [
            ([word.text for word in one.words], self._read_from(one), one.is_reached)
            for one in followed.invocations
            if (one.start, one.end) != (own.start, own.end) and not self._is_the_other_way(one)
        ]
        unread = [word.text for word in self.command.unread]
        unread += self._read_from(own)
        return others, followed.other_effects, unread, len(followed.errors), own.is_reached

    def _is_the_other_way(self, invocation: Invocation) -> bool:
        """Whether it starts the same script in a branch that is not taken, as for one GPU."""
        script = self.command.parts.program.text
        is_the_same = script.endswith(".py") and any(w.text == script for w in invocation.words)
        return is_the_same and self.command.invocation.is_reached and not invocation.is_reached

    def _read_from(self, invocation: Invocation) -> list[str]:
        """The variables of its environment that are there for a program, and not for the script."""
        own = self._used | self.command.program.launch.keys
        return [
            f"{name}={value.text}"
            for name, value in sorted(invocation.environment.items())
            if name not in own or _is_a_name_made_of_others(value)
        ]

    def is_derived(self, key: KeyPath) -> bool:
        argument = self.command.argument_at(key)
        spans = argument.values[0].cut().spans() if argument and argument.values else []
        return bool(spans) and not self._plain[slice(*spans[-1])].isdecimal()

    def left_to_do(self, wanted: Mapping[str, Any]) -> dict[KeyPath, object]:
        """A switch is turned off by leaving it out, where the parser takes no value for it."""
        steps, command = super().left_to_do(wanted), self.command
        if command.takes_booleans or command.parts.framework:
            return steps
        defaults = command.program.defaults
        return {
            key: value
            for key, value in steps.items()
            if key[0] in self.data or value is not defaults.get(str(key[0]), False)
        }

    def _in_original(self, at: int) -> int:
        return at + bisect_left(self._line_feeds_after_returns, at)

    @cached_property
    def _line_feeds_after_returns(self) -> list[int]:
        found = re.finditer("\r\n", self.text)
        return [pair.start() - count for count, pair in enumerate(found)]


def _is_a_name_made_of_others(value: Word) -> bool:
    """As in `run_$BATCH`, and unlike a list of flags."""
    is_composed = len(value.pieces) > 1 and any(len(piece.spans) > 1 for piece in value.pieces)
    return is_composed and " -" not in f" {value.text}"

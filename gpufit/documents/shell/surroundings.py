"""What the rest of a script may do to its training command, beyond giving it values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import takewhile

from gpufit.core.doubts import Doubt
from gpufit.core.errors import GpufitError
from gpufit.core.text import sentence
from gpufit.documents.shell.commands.arguments import CONFIG_FILE
from gpufit.documents.shell.commands.command import Command
from gpufit.documents.shell.interpreter import Interpreter, Invocation

_ABOUT_A_SIZE = re.compile(r"--[\w.-]*(batch|accum|len|block_size)")
_EDITORS = ("sed", "perl", "yq", "tee", "cp", "mv")


def doubts_about(
    command: Command, script: Interpreter, line_at: Callable[[int], int]
) -> Iterator[Doubt]:
    own = command.invocation
    if cause := _cut_short(own, script, line_at):
        yield Doubt(cause, "either")
    if own.is_one_of_many:
        yield Doubt("A loop starts several runs at once, and the figures are for one.", "adds")
    for name in _rewritten_files(command, script):
        message = f"The script writes {name}, so the run may not get what that file holds now."
        yield Doubt(f"{message} --virtual would show it.", "either")


def _cut_short(own: Invocation, script: Interpreter, line_at: Callable[[int], int]) -> str | None:
    """A comment, or a blank after a backslash, ends a command that was meant to go on."""
    later = (one for one in script.invocations if one.start >= own.end)
    lost = list(takewhile(lambda one: one.words[0].text.startswith("--"), later))
    if not lost:
        return None
    cause = (
        f"the command ends on line {line_at(own.end)}, so the shell does not pass it the flags "
        f"from line {line_at(lost[0].start)} on"
    )
    hint = "Remove any comment between its lines, and any blank after a backslash."
    if any(_ABOUT_A_SIZE.match(word.text) for one in lost for word in one.words):
        raise GpufitError(cause, hint, line=line_at(own.end))
    return f"{sentence(cause)} {hint}"


def _rewritten_files(command: Command, script: Interpreter) -> list[str]:
    """The configs of the command that a redirection or an earlier command writes."""
    earlier = takewhile(lambda one: one.start != command.invocation.start, script.invocations)
    written = {*script.written, *(o.words[-1].text for o in earlier if o.words[0].text in _EDITORS)}
    named = (word.text.rpartition("=")[2] for word in command.invocation.words)
    return [name for name in named if name in written and CONFIG_FILE.fullmatch(name)]

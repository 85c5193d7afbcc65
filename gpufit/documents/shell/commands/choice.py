"""Which of a script's commands is the one that trains."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpufit.core.errors import GpufitError, SeveralRunsError
from gpufit.documents.shell.commands.command import Command
from gpufit.documents.shell.commands.launchers import parts_of
from gpufit.documents.shell.commands.neighbours import Neighbours
from gpufit.documents.shell.interpreter import Invocation
from gpufit.documents.shell.words import Word, unknown

_TRAINS = re.compile(r"train|fine_?tun|(?<![a-z])(sft|dpo|fit|lora|distill?)(?![a-z])")
_DOES_NOT_TRAIN = re.compile(
    r"eval|test|infer|predict|generate|sample|decode|prepar|preprocess|tokeniz|merge|export|convert"
    r"|download|upload|score|plot|serve|demo|valid|extract|cache|quantize|zero_to_fp32"
)
_TRAINING_OPTION = re.compile(r"lr|learning_rate|.*epochs?|max_(train_)?steps|do_train|.*accum.*")
_MOST_LISTED = 8


def training_command(
    invocations: Sequence[Invocation],
    neighbours: Neighbours,
    line_at: Callable[[int], int],
    line: int | None,
) -> Command:
    """The one that `line` names, or else the only one that looks most like training."""
    commands = [
        Command(invocation, parts, neighbours)
        for invocation in _one_for_each_place(invocations)
        if (parts := parts_of(invocation.words))
    ]

    def lines(command: Command) -> range:
        return range(line_at(command.invocation.start), line_at(command.invocation.end - 1) + 1)

    named = [command for command in commands if line is None or line in lines(command)]
    if not named:
        raise _no_command(invocations, line)
    ranks = [(_likelihood(command), command.invocation.is_reached) for command in named]
    highest = max(ranks)
    best = [command for command, rank in zip(named, ranks, strict=True) if rank == highest]
    if len(best) == 1:
        return best[0]
    if highest[0] == 0 and line is None:
        raise _no_command(invocations, line)
    starts = list(dict.fromkeys(lines(command)[0] for command in best))
    error = SeveralRunsError if looks_like_training(best[0]) else GpufitError
    if len(starts) == 1:
        message = f"there are {len(best)} training commands on one line"
        raise error(message, "Give each a line of its own.", line=starts[0])
    listed = ", ".join(map(str, starts[:_MOST_LISTED])) + ", ..." * (len(starts) > _MOST_LISTED)
    raise error(
        f"the script has {len(best)} training commands, on lines {listed}",
        f"Choose one with --line {starts[0]}.",
        line=starts[1],
    )


def _one_for_each_place(invocations: Sequence[Invocation]) -> list[Invocation]:
    """A function that is called twice starts its command twice, and one edit is for both."""
    by_place: dict[object, Invocation] = {}
    for new in sorted(invocations, key=lambda invocation: not invocation.is_reached):
        place = new.start, new.end, len(new.words)
        old = by_place.setdefault(place, new)
        if old.is_reached == new.is_reached and old is not new:
            words = [
                one if one.text == other.text else _either(one, other)
                for one, other in zip(old.words, new.words, strict=True)
            ]
            by_place[place] = replace(old, words=words)
    return sorted(by_place.values(), key=lambda invocation: invocation.start)


def _either(one: Word, other: Word) -> Word:
    flag = "".join(one.known_start.partition("=")[:2]) if "=" in one.known_start else ""
    start, mine, theirs = one.cut(0, len(flag)), one.cut(len(flag)), other.cut(len(flag))
    choices = unknown(f"{mine.text[:100]} or {theirs.text[:100]}", next(iter(mine.spans()), None))
    return Word(start.pieces + choices.pieces)


def looks_like_training(command: Command) -> bool:
    return _likelihood(command) > 1


def _likelihood(command: Command) -> int:
    name = command.parts.name.lower()
    given = {str(one.key[-1]): one.value for one in command.given.settings}
    recipe = " ".join(word.text for word in command.given.others[:1])  # as in `main.py test`
    only_evaluates = "do_train" not in given and given.keys() & {"do_eval", "do_predict"}
    if given.get("do_train") is False or given.keys() & {"eval_only", "evaluate", "test_only"}:
        return 0
    if recipe.isidentifier() and _DOES_NOT_TRAIN.search(recipe):
        return 0
    if _DOES_NOT_TRAIN.search(name) and not re.search("(?<!pre)train|fine_?tun", name):
        return 0
    has_settings = any("batch" in key or key == "config" for key in given)
    if (
        command.parts.framework
        or _TRAINS.search(name)
        or any(map(_TRAINING_OPTION.fullmatch, given))
    ):
        return 2 if only_evaluates and "learning_rate" not in given else 3
    return 2 if has_settings or command.parts.launcher else 1


def _no_command(invocations: Sequence[Invocation], line: int | None) -> GpufitError:
    if line is not None:
        return GpufitError("no training command is on this line", "Check --line.", line=line)
    scripts = [w.text for one in invocations for w in one.words[:2] if w.text.endswith(".sh")]
    hint = "Give the script that starts python, torchrun, accelerate or a framework's own command."
    if scripts:
        hint = f"If {scripts[-1]} starts the training, give that script, or its command after --."
    return GpufitError("no training command was found", hint)

"""What the words of a command may do that is not read or not modelled."""

from __future__ import annotations

import re

from gpufit.core.doubts import Doubt
from gpufit.documents.shell.commands.command import Command

_OTHER_METHOD = re.compile(r"(?<![a-z])(ppo|rloo|rlhf|rm|gkd|kd|distil[a-z]*|simpo)(?![a-z])")


def doubts_about_words(command: Command) -> list[Doubt]:
    others = command.given.others
    messages = [
        f"The command also passes {word.text[:80]}, which may hold settings. Only a run can "
        "tell: add --virtual."
        for word in others
        if word.text and word.known_start[:1] in ("", "@")  # argparse reads `@file`
    ]
    if command.framework.components:
        removals = [word.text[:80] for word in others if word.text.startswith("~")]
        messages += [f"The removal of a key by {text} is not modelled." for text in removals]
    for flag in command.config_flags[:-1]:
        messages.append(f"Only the last --config is read, and not {flag.value}.")
    if command.framework.unmodelled:
        messages.append(f"{command.framework.unmodelled} is not modelled.")
    if not command.source.dialect and (method := _OTHER_METHOD.search(command.parts.name.lower())):
        messages.append(
            f'The "{method[1]}" in the script\'s name suggests a method that is not modelled. '
            "--virtual would show it."
        )
    if command.composition and command.composition.missing:
        missing = ", ".join(command.composition.missing)
        messages.append(f"These Hydra configs were not found: {missing}.")
    return [Doubt(message, "either") for message in messages]

"""The settings among a program's words: `--flag value`, `--flag=value`, switches, `key=value`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Literal

from gpufit.documents.python.options import Option
from gpufit.documents.shell.words import Word
from gpufit.documents.tree import MAX_DEPTH, too_deep
from gpufit.documents.values import Computed, KeyPath

Form = Literal["--flag value", "--flag=value", "--switch", "--no-switch", "key=value", "value"]

CONFIG_FILE = re.compile(r".+\.(ya?ml|jsonc?|toml|py)", re.I)
_FLAG = re.compile(r"(--?[A-Za-z][\w.-]*)(=|\Z)")
_ASSIGNMENT = re.compile(r"\+{0,2}([A-Za-z_][\w./@-]*)=")
_YACS_KEY = re.compile(r"[A-Z_]+(\.[A-Z_0-9]+)+")
# What follows one of these is a list of settings, not its value.
_OVERRIDES = re.compile(r"--(cfg[-_])?(opts|options|overrides?|set|force_yml|hparams|multirun)|-m")
# Switches of kohya and of Transformers that are named so, and negate no other.
_OWN_NEGATIONS = ("--no_half_vae", "--no_metadata", "--no_token_padding", "--no_cuda")
_WORDS = {"true": True, "false": False, "null": None}
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,30})")
_DECIMAL = re.compile(r"-?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?")


@dataclass(frozen=True)
class Argument:
    key: KeyPath
    value: object
    form: Form
    words: Sequence[Word]  # all that belong to it
    values: Sequence[Word] = ()  # the words, or the part of one, that hold the value

    @property
    def flag(self) -> str:
        return self.words[0].text.partition("=")[0]


@dataclass
class Arguments:
    settings: list[Argument] = field(default_factory=list)
    others: list[Word] = field(default_factory=list)  # positional, or unknown


def is_flag(word: Word) -> bool:
    return bool(_FLAG.match(word.text)) and word.known_start.startswith("-")


def read_arguments(
    words: Sequence[Word], options: Mapping[str, Option], takes_lists: bool = True
) -> Arguments:
    """`options` are the program's own, as far as they are known."""
    found, at = Arguments(), 0
    while at < len(words):
        word = words[at]
        if is_flag(word):
            following = islice(_until_flag(words, at + 1), None if takes_lists else 1)
            argument = _flagged(word, following, options)
        elif assigned := _ASSIGNMENT.match(word.known_start):
            value = word.cut(assigned.end())
            argument = Argument(
                key_of(assigned[1]), value_of([value]), "key=value", [word], [value]
            )
        elif _YACS_KEY.fullmatch(word.text) and (pair := words[at + 1 : at + 2]):
            argument = Argument(
                key_of(word.text), value_of(pair), "--flag value", [word, *pair], pair
            )
        else:
            argument = None
        if argument:
            found.settings.append(argument)
        else:
            found.others.append(word)
        at += len(argument.words) if argument else 1
    return found


def _until_flag(words: Sequence[Word], start: int) -> Iterator[Word]:
    following = (words[at] for at in range(start, len(words)))
    return takewhile(lambda word: not is_flag(word) and word.text != "--", following)


def _flagged(
    word: Word, following: Iterator[Word], options: Mapping[str, Option]
) -> Argument | None:
    flag, equals, _ = word.text.partition("=")
    name, option = _option_for(flag, options)
    if equals:
        value = word.cut(len(flag) + 1)
        return Argument(key_of(name), value_of([value]), "--flag=value", [word], [value])
    if option and option.sets is not None:
        return Argument(key_of(name), option.sets, "--switch", [word])
    values = _values(following)
    if values and _OVERRIDES.fullmatch(flag) and _is_setting(values[0]):
        return None
    if values:
        return Argument(key_of(name), value_of(values), "--flag value", [word, *values], values)
    if re.match("--no[-_]", flag) and flag not in _OWN_NEGATIONS and not option:
        return Argument(key_of(flag[5:].replace("-", "_")), False, "--no-switch", [word])
    return Argument(key_of(name), True, "--switch", [word])


def _option_for(flag: str, options: Mapping[str, Option]) -> tuple[str, Option | None]:
    """The setting's name and its option. argparse also takes the start of a flag for the flag."""
    exact = [name for name, option in options.items() if flag in option.flags]
    begun = [n for n, option in options.items() if any(f.startswith(flag) for f in option.flags)]
    if names := exact or (begun if len(begun) == 1 and flag.startswith("--") else []):
        return names[0], options[names[0]]
    return flag.lstrip("-").replace("-", "_"), None


def _values(following: Iterator[Word]) -> list[Word]:
    """A flag's first word, and the further ones that can only be more items of a list."""
    first = next(following, None)
    if first is None or not first.text.strip():
        return [first] if first and not first.text else []
    if value_of([first]) in (True, False) and not first.text.isdecimal():
        return [first]

    def is_item(word: Word) -> bool:
        is_alike = _kind(word) == _kind(first)
        return is_alike and bool(word.known_start.strip()) and not _is_setting(word)

    return [first, *takewhile(is_item, following)]


def _kind(word: Word) -> str:
    if type(value_of([word])) in (int, float):
        return "number"
    return "config" if CONFIG_FILE.fullmatch(word.text) else "text"


def _is_setting(word: Word) -> bool:
    return bool(_ASSIGNMENT.match(word.known_start) or _YACS_KEY.fullmatch(word.text))


def key_of(name: str) -> KeyPath:
    key = tuple(name.split("."))
    if len(key) > MAX_DEPTH:
        raise too_deep(None)
    return key


def value_of(words: Sequence[Word]) -> object:
    """The value that a program's parser would most likely make of these words."""
    if len(words) > 1:
        return [value_of([word]) for word in words]
    text = words[0].text
    if not words[0].is_known:
        return Computed(value=text)
    if _WHOLE.fullmatch(text) or _DECIMAL.fullmatch(text):
        return int(text) if _WHOLE.fullmatch(text) else float(text)
    if text.startswith(("{", "[")) and text.count("{") + text.count("[") <= MAX_DEPTH:
        with suppress(ValueError):
            return json.loads(text)
    return None if text == "None" else _WORDS.get(text.lower(), text)  # `none` is a usual choice

"""Read and write the words of Hydra's command line, such as `+trainer.precision=16`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from gpufit.core.errors import GpufitError
from gpufit.documents.text import skip
from gpufit.documents.tree import MAX_DEPTH, MAX_DIGITS
from gpufit.documents.values import Computed, Tagged

T = TypeVar("T")

_NAME = r"[A-Za-z_][\w-]*"
_DOTTED = r"[\w$][\w$-]*(?:\.[\w$][\w$-]*)*"
_OVERRIDE = re.compile(
    rf"(\+{{0,2}}|~)({_NAME}(?:/{_NAME})+|{_DOTTED})(?:@({_DOTTED}|))?(?:=(.*))?", re.A | re.S
)
_ESCAPE = r"\\[\\()\[\]{}:=, \t]"
_IN_KEY = rf"{_ESCAPE}|[\w/\\+.$%*@?|-]"
_KEY = re.compile(rf"(?:[ \t]*(?:{_IN_KEY}))+", re.A)
_UNQUOTED = re.compile(rf"(?:[ \t]*(?:\$\{{[^}}]+\}}|{_IN_KEY}|:))+", re.A)
_QUOTED = re.compile(r"""'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*\"""", re.S)
_CALL = re.compile(rf"({_NAME})[ \t]*\(", re.A)
_ARGUMENT_NAME = re.compile(rf"{_NAME}[ \t]*=", re.A)
_BLANKS = re.compile(r"[ \t]*")

_WHOLE, _DIGITS = r"(?:0|[1-9](?:_?\d)*)", r"\d(?:_?\d)*"
_INT = re.compile(rf"[+-]?{_WHOLE}")
_FLOAT = re.compile(
    rf"[+-]?(?:(?:{_WHOLE}\.?|{_WHOLE}?\.{_DIGITS})(?:e[+-]?{_DIGITS})?|inf|nan)", re.I
)
_CONSTANTS = {"true": True, "false": False, "null": None}
_CASTS: dict[str, Callable[[Any], object]] = {"int": int, "float": float}
_FUNCTIONS = "int float str bool json_str choice range interval glob sort shuffle tag".split()
_SHELL_VALUE = re.compile(r"^\$(?!\{)|\$\(|`")


@dataclass(frozen=True)
class Override:
    word: str
    sign: str  # "", "+", "++" or "~"
    name: str  # of a key or of a config group
    package: str | None
    value: Any


def parse_override(word: str) -> Override:
    match = _OVERRIDE.fullmatch(word)
    if not match or (match[4] is None and match[1] != "~"):
        raise GpufitError(
            f"{word.partition('=')[0]} is not a Hydra override",
            "Write it as key=value, +key=value or ~key.",
        )
    sign, name, package, text = match.groups()
    try:
        return Override(word, sign, name, package, None if text is None else _value_of(text))
    except ValueError:
        raise GpufitError(
            f"Hydra cannot read the value of {name}",
            f"""Put it in quotes that reach Hydra, as in '{name}="a value"'.""",
        ) from None


def spell_override_value(value: object) -> str:
    """Returns the text that Hydra reads as this value. It is not yet quoted for a shell."""
    if isinstance(value, dict):
        pairs = (f"{_escaped(str(key))}:{spell_override_value(v)}" for key, v in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(spell_override_value, value)) + "]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, int | float | Tagged):
        return str(value)
    text = str(value)
    if re.fullmatch(r"[\w/+.@:-]+", text, re.A) and _scalar(text) == text:
        return text
    escaped = re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + (found[2] and '\\"'), text)
    return f'"{escaped}"'


def _escaped(text: str) -> str:
    return re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", text)


def _value_of(text: str) -> Any:
    """Raises ValueError where Hydra's grammar does not allow the text."""
    if not text.strip(" \t"):
        return ""
    if _SHELL_VALUE.search(text) and not _QUOTED.fullmatch(text):
        return Computed(value=text)
    choices = _Reader(text).items_up_to("", _Reader.element)
    return choices[0] if len(choices) == 1 else Computed(value=text)


def _scalar(text: str) -> object:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if len(text) <= MAX_DIGITS and _FLOAT.fullmatch(text):
        return int(text) if _INT.fullmatch(text) else float(text)
    return re.sub(rf"\$\{{[^}}]+\}}|({_ESCAPE})", lambda m: m[0][1] if m[1] else m[0], text)


def _unquoted(text: str) -> str:
    """Backslashes escape only where a quote follows them."""
    halved = re.sub(rf"(\\+)(?={text[0]})", lambda found: found[1][1::2], text[1:])
    return halved[:-1]


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.depth = 0

    def items_up_to(self, closing: str, read: Callable[[_Reader], T]) -> list[T]:
        """Reads items with commas between them. An empty `closing` is the end of the text."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ValueError
        items: list[T] = []
        while not self._skips(closing):
            if items and not self._skips(","):
                raise ValueError
            items.append(read(self))
        self.depth -= 1
        return items

    def element(self) -> Any:
        if self._skips("["):
            return self.items_up_to("]", _Reader.element)
        if self._skips("{"):
            return dict(self.items_up_to("}", _Reader._pair))
        if call := self._takes(_CALL):
            return self._result(call)
        if quoted := self._takes(_QUOTED):
            return _unquoted(quoted[0])
        if unquoted := self._takes(_UNQUOTED):
            return _scalar(unquoted[0])
        raise ValueError

    def _pair(self) -> tuple[str, Any]:
        key = self._takes(_KEY)
        if not key or not self._skips(":"):
            raise ValueError
        return str(_scalar(key[0])), self.element()

    def _argument(self) -> Any:
        self._takes(_ARGUMENT_NAME)
        return self.element()

    def _result(self, call: re.Match[str]) -> object:
        name, arguments = call[1], self.items_up_to(")", _Reader._argument)
        if name not in _FUNCTIONS:
            raise ValueError
        if name in _CASTS and len(arguments) == 1 and isinstance(arguments[0], int | float | str):
            try:
                return _CASTS[name](arguments[0])
            except OverflowError:
                raise ValueError from None
        return Computed(value=self.text[call.start() : self.at])

    def _takes(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self._after_blanks())
        if match:
            self.at = match.end()
        return match

    def _skips(self, token: str) -> bool:
        at = self._after_blanks()
        is_next = self.text.startswith(token, at) if token else at == len(self.text)
        if is_next:
            self.at = at + len(token)
        return is_next

    def _after_blanks(self) -> int:
        return skip(_BLANKS, self.text, self.at)

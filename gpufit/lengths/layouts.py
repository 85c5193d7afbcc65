"""How a framework builds the text of a sample from a row of data."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from gpufit.lengths.chat import GENERATION_TAG, render
from gpufit.lengths.result import UnknownLengthsError

if TYPE_CHECKING:
    from gpufit.lengths.rows import Row
    from gpufit.lengths.tokenizer import Tokenizer

# TRL's templates for training keep an empty block of thoughts where the model's own drops it.
_EMPTY_THOUGHTS = "<think>\n\n</think>\n\n"
_PLAIN_ROLES = ("system", "user", "human", "assistant", "gpt")
_CHATML_KEYS = {"from": "role", "value": "content"}
_CHATML_ROLES = {"human": "user", "gpt": "assistant"}


class Draft(NamedTuple):
    """A sequence that is not yet tokenized."""

    texts: Sequence[str]
    more_tokens: int


class Layout(Protocol):
    """Its repr says all about it, for the cache."""

    @property
    def exact(self) -> bool:
        """Whether it counts just what the framework feeds, and not a few tokens more."""

    def drafts(self, row: Row, tokenizer: Tokenizer) -> list[Draft]:
        """Returns the sequences of a row, such as its chosen and its rejected one."""


@dataclass(frozen=True)
class Wording:
    """The most that a template adds to a sample: its words where known, and else their bytes."""

    opening: str = ""
    turn: str = ""
    opening_tokens: int = 0
    turn_tokens: int = 2  # words may be split otherwise where a text meets the template

    def tokens(self, turns: int, tokenizer: Tokenizer) -> int:
        once = tokenizer.count_recurring(self.opening) + self.opening_tokens
        each = tokenizer.count_recurring(self.turn) + self.turn_tokens
        return tokenizer.added + 1 + once + turns * each  # one for the end of the sample


@dataclass(frozen=True)
class Columns:
    """Columns of texts or of messages, with a template that the framework has built in."""

    needed: Sequence[str]
    optional: Sequence[str] = ()
    either: Sequence[str] = ()  # each of these makes a sequence of its own with the others
    wording: Wording = Wording()
    tools: str = "tools"

    exact = False

    def drafts(self, row: Row, tokenizer: Tokenizer) -> list[Draft]:
        if row.get(self.tools) not in (None, "", [], "[]"):
            raise UnknownLengthsError("the framework's wording for tools is not modelled")
        shared = [_column(row, name) for name in self.needed]
        shared += [row[name] for name in self.optional if row.get(name) is not None]
        sides = [[*shared, _column(row, name)] for name in self.either] or [shared]
        return [
            Draft(texts, self.wording.tokens(len(texts), tokenizer)) for texts in map(_turns, sides)
        ]


@dataclass(frozen=True)
class AnyColumns:
    """For a script that chooses its columns itself: all texts of a row, together or each alone."""

    together: bool
    prefix: str = ""

    exact = False

    def drafts(self, row: Row, tokenizer: Tokenizer) -> list[Draft]:
        texts = _strings(row)
        if self.together:
            return [Draft(texts, 2 * tokenizer.added)]  # a pair of texts gets more of them
        return [Draft([self.prefix + text], tokenizer.added + 1) for text in texts]


@dataclass(frozen=True)
class Chat:
    """A column of messages, with a Jinja template."""

    column: str = "messages"
    template: str | None = None  # None: the tokenizer's
    values: Mapping[str, Any] = field(default_factory=dict)  # for the template
    renamed: Mapping[str, str] = field(default_factory=dict)  # keys of a message

    exact = True

    def drafts(self, row: Row, tokenizer: Tokenizer) -> list[Draft]:
        messages = _messages(_column(row, self.column), self.renamed)
        for message in messages:
            message["role"] = _CHATML_ROLES.get(message["role"], message["role"])
        if row.get("system") and messages and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": row["system"]})
        return [Draft([_rendered(messages, row, tokenizer, self.template, self.values)], 0)]


@dataclass(frozen=True)
class TrlFormats:
    """TRL's dataset formats, which its trainers tell apart by their columns."""

    text_column: str = "text"
    template: str | None = None  # None: the tokenizer's
    marks_answers: bool = False  # TRL then uses its own version of the template

    exact = True

    def drafts(self, row: Row, tokenizer: Tokenizer) -> list[Draft]:
        if isinstance(ids := row.get("input_ids"), list):
            return [Draft([], len(ids))]
        samples = [
            row[name] for name in (self.text_column, "messages", "conversations") if name in row
        ]
        for name in ("completion", "chosen", "rejected"):
            if (answer := row.get(name)) is not None:
                prompt: Any = row.get("prompt")
                samples.append(prompt + answer if type(prompt) is type(answer) else answer)
        if not samples:
            raise UnknownLengthsError(
                f"a row has no column {self.text_column}, messages, completion or chosen, so the "
                "script must build the text itself"
            )
        return [self._draft(sample, row, tokenizer) for sample in samples if sample is not None]

    def _draft(self, sample: object, row: Row, tokenizer: Tokenizer) -> Draft:
        if isinstance(sample, str):
            return Draft([sample], tokenizer.added + 1)  # TRL appends the end-of-text token
        messages, values = _messages(sample, _CHATML_KEYS), row.get("chat_template_kwargs") or {}
        text = _rendered(messages, row, tokenizer, self.template, values)
        if not self.marks_answers or GENERATION_TAG.search(
            self.template or tokenizer.chat_template
        ):
            return Draft([text], 0)
        left_out = [part for part in _strings(messages) if part not in (*_PLAIN_ROLES, "tool")]
        left_out = [part for part in left_out if part.strip() not in text]
        return Draft([text, *left_out], len(messages) * tokenizer.count_recurring(_EMPTY_THOUGHTS))


@dataclass(frozen=True)
class Unseen:
    """For data that may be local, but whose text is built in a way that gpufit cannot follow."""

    reason: str

    exact = False

    def drafts(self, row: Row, tokenizer: Tokenizer) -> list[Draft]:
        raise UnknownLengthsError(self.reason)


def _column(row: Row, name: str) -> Any:
    if name not in row:
        raise UnknownLengthsError(f"a row has no column {name}")
    return row[name]


def _strings(value: object) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _strings(item)]
    return [value] if isinstance(value, str) else []


def _turns(value: object) -> list[str]:
    """Returns one text for each turn of a conversation."""
    if isinstance(value, list):
        return [text for item in value for text in _turns(item)]
    if not isinstance(value, dict):
        return ["" if value is None else str(value)]
    if value.get("tool_calls") or value.get("role", value.get("from", "user")) not in _PLAIN_ROLES:
        raise UnknownLengthsError("the framework's wording for tools is not modelled")
    _check_is_text(value)
    return [
        "\n".join(_strings([part for key, part in value.items() if key not in ("role", "from")]))
    ]


def _messages(value: object, renamed: Mapping[str, str]) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UnknownLengthsError("a row holds neither a text nor a list of messages")
    messages = [{renamed.get(key, key): part for key, part in item.items()} for item in value]
    for message in messages:
        if not isinstance(message.get("role"), str):
            raise UnknownLengthsError("a message has no role")
        _check_is_text(message)
    return messages


def _check_is_text(message: Mapping[str, Any]) -> None:
    parts = content if isinstance(content := message.get("content"), list) else []
    if any(isinstance(part, dict) and part.get("type", "text") != "text" for part in parts):
        raise UnknownLengthsError("the samples have images or audio, which add tokens")


def _rendered(
    messages: Sequence[object],
    row: Row,
    tokenizer: Tokenizer,
    template: str | None,
    values: Mapping[str, Any],
) -> str:
    tools = row.get("tools") or None
    tools = (json.loads(tools) or None) if isinstance(tools, str) else tools
    values = {**tokenizer.special_tokens, "tools": tools, **values}
    return render(template or tokenizer.chat_template, messages, values)

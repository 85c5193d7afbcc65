"""Keep tokens, keys and passwords out of whatever gpufit shows or stores."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

HIDDEN = "[hidden]"

# A shorter value could be any word, so it is hidden only where it is written as a whole value.
_SHORTEST_KNOWN = 8
_NAME = (
    r"(?:(?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!mask_)token"
    r"|secrets?|passw(?:or)?d|passphrase|pwd|(?<![a-z])pass|credentials?|auth|authorization|webhook(?:_?url)?"
    r"|(?:api|access|auth)_?tokens"
    r"|(?:api|access|account|secret|private|license|auth|wandb|comet|openai|hf)[_.-]?keys?)"
)
_IS_NAME = re.compile(rf"{_NAME}$", re.I)
_VALUE = r"""(?:"(?:[^"\\\n]|\\.)+"?|'[^'\n]+'?|[^\s"',{}\[\]]+)"""
_HARMLESS = r"(?:true|false|null|\d{1,5})\b(?![.@:/-])"
# In each, the first group stays.
_SHAPES = [
    re.compile(r"(\b(?:Bearer|Basic) )[\w.~+/=-]{12,}"),
    re.compile(rf"""({_NAME}\\?["']?[ \t]*[:=][ \t]*)(?!{_HARMLESS}){_VALUE}""", re.I),
    re.compile(rf"(--[\w-]{{0,30}}{_NAME} ){_VALUE}", re.I),
    re.compile(r"(://)[^\s/@]{1,500}(?=@)"),
    re.compile(r"()\b(?:hf_|gh[a-z]_)[A-Za-z0-9]{16,}"),
    re.compile(r"()\b(?:sk-|github_pat_|glpat-|xox[a-z]-|wandb_v1_|AIza|AKIA|eyJ)[\w.-]{16,}"),
    # A long random word, unless it is part of a path, as a model's revision is.
    re.compile(r"()(?<![A-Za-z0-9/\\])(?=[A-Za-z]{0,31}\d)[A-Za-z0-9]{32,}"),
]


def secrets_in(value: object, is_secret: bool = False) -> Iterator[str]:
    """The strings that a config keeps under a name such as `hub_token` or `api_key`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from secrets_in(item, is_secret or bool(_IS_NAME.search(name)))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, is_secret)
    elif is_secret and isinstance(value, str) and value:
        yield value


def redacted(text: str, secrets: Iterable[str] = ()) -> str:
    """Without the given secrets, and without anything that is named or shaped like one."""
    for shape in _SHAPES:
        text = shape.sub(rf"\1{HIDDEN}", text)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_KNOWN:
            text = text.replace(secret, HIDDEN)
        elif secret in text:
            text = re.sub(
                rf"""(["'\[]|[,:] ){re.escape(secret)}(?=["',\]}}])""", rf"\1{HIDDEN}", text
            )
    return text

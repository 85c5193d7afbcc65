"""Apply a Jinja chat template as Transformers does, in the same kind of sandbox."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NoReturn

from gpufit.lengths.result import UnknownLengthsError

if TYPE_CHECKING:
    from jinja2 import Template

# Transformers' own tag, which marks the assistant's words and prints nothing.
GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def render(template: str, messages: Sequence[object], values: Mapping[str, object]) -> str:
    usual = {"tools": None, "documents": None, "add_generation_prompt": False}
    try:
        return _compiled(template).render({**usual, **values, "messages": messages})
    except Exception as error:  # a template can raise anything
        raise UnknownLengthsError(f"the chat template fails ({str(error)[:100]})") from None


@lru_cache(maxsize=8)
def _compiled(template: str) -> Template:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=datetime.now().strftime)
    return environment.from_string(GENERATION_TAG.sub(_plain_block, template))


def _plain_block(tag: re.Match[str]) -> str:
    return f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}"


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)

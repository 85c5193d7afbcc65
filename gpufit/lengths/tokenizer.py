"""Count tokens with a model's tokenizer.json, or bound them without it. No model's code runs."""

from __future__ import annotations

import copy
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from gpufit.lengths.result import UnknownLengthsError
from gpufit.models.lookup import find_files

# BERT and its kin put one before a text and one after it, and no common tokenizer adds more.
MOST_SPECIAL_TOKENS = 2

_VOCABULARY, _SETTINGS, _TEMPLATE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"


def most_tokens(text: str) -> int:
    """Returns a bound for any tokenizer: one a byte, and one for SentencePiece's opening space.

    Some normalize the text first, which can lengthen it.
    """
    if text.isascii():
        return len(text) + 1
    return max(len(text.encode()), len(unicodedata.normalize("NFKC", text).encode())) + 1


@dataclass(frozen=True)
class Tokenizer:
    name: str
    files: dict[str, Path]
    _counted: dict[str, int] = field(default_factory=dict, repr=False)

    @classmethod
    def find(cls, name: str, config_folder: Path, models_dir: Path | None) -> Tokenizer:
        names = [_VOCABULARY, _SETTINGS, _TEMPLATE]
        return cls(name, find_files(name, names, config_folder, models_dir))

    @property
    def why_missing(self) -> str:
        """Why bytes must stand in for tokens, or "" if they need not."""
        if _VOCABULARY not in self.files:
            return f"no {_VOCABULARY} was found for {self.name}"
        if not self._engines:
            return f"the package tokenizers is missing, or cannot read the tokenizer of {self.name}"
        return ""

    def count(self, texts: Sequence[str]) -> list[int]:
        """Returns the tokens of each text, without special ones."""
        if not self._engines:
            return [most_tokens(text) for text in texts]
        try:
            ways = [way.encode_batch_fast(texts, add_special_tokens=False) for way in self._engines]
        except Exception as error:  # the library raises no narrower class
            raise UnknownLengthsError(f"the tokenizer of {self.name} fails ({error})") from None
        return [max(map(len, encodings)) for encodings in zip(*ways, strict=True)]

    def count_recurring(self, text: str) -> int:
        """Returns the tokens of a text that every sample has, and counts it only once."""
        if text not in self._counted:
            self._counted[text] = self.count([text])[0] if text else 0
        return self._counted[text]

    @cached_property
    def added(self) -> int:
        """How many special tokens it puts around a text."""
        if not self._engines:
            return MOST_SPECIAL_TOKENS
        asked_for = sum(bool(self._settings.get(f"add_{end}_token")) for end in ("bos", "eos"))
        return max(int(self._engines[0].num_special_tokens_to_add(False)), asked_for)

    @cached_property
    def special_tokens(self) -> dict[str, str]:
        """By the names under which a chat template knows them."""
        found = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in self._settings.items()
            if name.endswith("_token")
        }
        # Some releases of Transformers keep these two in another file.
        placeholders = {"bos_token": "<s>", "eos_token": "</s>"}
        unstated = {name: token for name, token in placeholders.items() if name not in found}
        return unstated | {name: token for name, token in found.items() if isinstance(token, str)}

    @cached_property
    def chat_template(self) -> str:
        template = self._read(_TEMPLATE) or self._settings.get("chat_template")
        if not isinstance(template, str):
            raise UnknownLengthsError(f"no single chat template was found for {self.name}")
        return template

    @cached_property
    def _engines(self) -> list[Any]:
        """The tokenizer as its file has it, and also as Transformers 5 builds it if that differs.

        Its GPT2Tokenizer drops the file's own rules for splitting, such as SmolLM2's for digits.
        """
        try:
            import tokenizers

            engine = tokenizers.Tokenizer.from_file(str(self.files[_VOCABULARY]))
        except Exception:
            return []
        engine.no_truncation()
        engine.no_padding()
        plain = tokenizers.pre_tokenizers.ByteLevel
        is_gpt2 = str(self._settings.get("tokenizer_class")).startswith("GPT2")
        if not is_gpt2 or isinstance(engine.pre_tokenizer, plain):
            return [engine]
        rebuilt = copy.deepcopy(engine)
        rebuilt.pre_tokenizer = plain(add_prefix_space=bool(self._settings.get("add_prefix_space")))
        return [engine, rebuilt]

    @cached_property
    def _settings(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._read(_SETTINGS) or "{}"))
        except (ValueError, TypeError, RecursionError):
            raise UnknownLengthsError(f"{self.files[_SETTINGS]} is not valid JSON") from None

    def _read(self, name: str) -> str | None:
        return self.files[name].read_text(encoding="utf-8-sig") if name in self.files else None

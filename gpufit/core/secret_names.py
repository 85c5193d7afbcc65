"""Tell a secret from an ordinary setting, by its name and its value."""

from __future__ import annotations

import re

# What a key can unlock. It makes a secret of `wandb_key`, and of `key` anywhere under `wandb`.
_BRANDS = (
    "wandb|comet|neptune|clearml|mlflow|swanlab|openai|anthropic|gemini|huggingface|kaggle"
    "|roboflow|azure"
)
_SERVICES = (
    f"{_BRANDS}|aws|ngc|hf|hub|ssh|api|access|account|secret|private|license|auth|login|client"
    "|subscription|encryption|signing"
)
# The words before `token` that make it a piece of text, as in `pad_token`, and not a credential.
_TEXT_TOKENS = (
    "pad|padding|eos|bos|sos|eot|eod|unk|sep|cls|mask|blank|special|image|img|video|audio|vision"
    "|start|end|stop|prefix|suffix|placeholder|initializer|instance|class|trigger|modifier"
    "|first|last|next|per|max|min|num|text|turn"
)

NAME_ENDING = (
    r"(?:token|key|secret|pass|passw(?:or)?d|passphrase|pwd|credential|auth|authorization"
    r"|webhook(?:_?url)?)s?(?:_?\d{1,3})?"
)
"""How every secret's name ends, and many an ordinary one."""

# These three are matched against a name's words, in lower case and joined by underscores.
_SECRET = re.compile(
    r"(token|secrets?|passw(or)?ds?|passphrase|pwd|(^|_)pass|credentials?|auth|authorization"
    rf"|webhook(_?url)?|({_SERVICES})_?(key|token)s?)(_?\d+)?$"
)
_ORDINARY = re.compile(
    rf"(^|_)(({_TEXT_TOKENS})_?token|(forward|backward|first|second|single|two)_pass)(_\d+)?$"
)
_SERVICE = re.compile(rf"(^|_)({_SERVICES})(_|$)")

# Also `${oc.env:HF_TOKEN}` and `$HF_TOKEN`, which only say where the secret is.
_ORDINARY_VALUE = re.compile(
    r"(?i:true|false|yes|no|on|off|null|none|auto)|\$\{[\w.:]+\}|\$[A-Z_]+"
)
_SPECIAL_TOKEN = re.compile(r"\s*<.+>\s*|\[[A-Z_/]+\d*\]|-?\d{1,5}", re.S)

_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_COMMON_LETTERS = frozenset("etaoinsrlcd")  # three quarters of English, and 42% of random letters


def is_secret_name(name: str) -> bool:
    words = _words(name)
    is_named = _SECRET.search(words) or _SECRET.search(words.replace("_", ""))  # as in OpenAIKey
    return bool(is_named) and not _ORDINARY.search(words)


def names_a_service(name: str) -> bool:
    return bool(_SERVICE.search(_words(name)) or re.search(_BRANDS, name, re.I))


def is_bare_key(name: str) -> bool:
    """Whether a name is just `key`, which is as often a column or a metric as a secret."""
    return name.lower().rpartition(".")[2] in ("key", "keys")


def is_ordinary_value(name: str, value: str) -> bool:
    """Whether a value gives nothing away, whatever its name: `true`, or `<image>` for a token."""
    if "token" in name.lower() and _SPECIAL_TOKEN.fullmatch(value):
        return True
    return bool(_ORDINARY_VALUE.fullmatch(value))


def looks_random(text: str) -> bool:
    """Whether a text is 12 or more letters and digits that are not mostly words."""
    parts = _PART.findall(text)
    words = [part for part in parts if part.isalpha()]
    if len(text) < 12 or len(words) == len(parts):
        return False
    if re.fullmatch(r"[0-9a-fA-F-]+", text):
        return True
    letters = "".join(words).lower()
    in_long_words = sum(len(word) for word in words if len(word) >= 3)
    common = sum(letter in _COMMON_LETTERS for letter in letters)
    return min(in_long_words, common) < 0.6 * len(letters)


def _words(name: str) -> str:
    return "_".join(_PART.findall(name[-200:])).lower()

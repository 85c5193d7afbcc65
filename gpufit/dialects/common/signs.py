"""What a file shows of its training method: in the names of keys and classes, never in a path."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpufit.config.config import Config
from gpufit.config.references import leaves
from gpufit.documents import Tagged

# The value of a key that ends in one of these is the name of a class or a method.
_NAMES_CODE = re.compile(
    r"(loss(es)?|loss_?(fn|func|function|name|type|class)|criterion|objective|method|algorithm"
    r"|model|model_?type|arch|architecture|framework|task|callbacks|plugins|class(_?path)?"
    r"|_target_|_component_)(\.(name|type))?$",
    re.I,
)
_DATA_BLOCK = re.compile(r"(train|val|eval|test)?_?(data|datasets?|datamodule)", re.I)
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.:-]*")
_FILE = re.compile(r".*\.(pt|pth|ckpt|bin|safetensors|json|yaml|yml)", re.I)
_COMPARES_SAMPLES = re.compile(
    r"sim_?clr|sim_?cse|contrastive|info_?nce|nt_?xent|sup_?con(?!v)|(?<![a-z])moco|queue_size"
    r"|negatives|barlow|vicreg|batch_?(all|hard|semi_?hard)|(clip|siglip|angle)_?loss"
    r"|gist_?embed|mega_?batch|cosent|mnrl",
    re.I,
)


def class_names(config: Config) -> Iterator[str]:
    """Yields the values that name code, such as that of `loss` or of `class_path`."""
    for key, value in leaves(config.data):
        if isinstance(value, Tagged):  # as in `!new:package.Class`
            yield value.tag
        elif isinstance(value, str) and _IDENTIFIER.fullmatch(value) and not _FILE.fullmatch(value):
            names = [name for name in key if isinstance(name, str)]
            if _NAMES_CODE.search(".".join(names)) and not any(map(_DATA_BLOCK.fullmatch, names)):
                yield value


def keys_in_use(config: Config) -> Iterator[str]:
    """Yields the names of the keys and blocks that hold something other than off or nothing."""
    for key, value in leaves(config.data):
        if value and value not in ("none", "None"):
            yield from (name for name in key if isinstance(name, str))


def first_sign(config: Config, pattern: re.Pattern[str]) -> str | None:
    """Returns the first name of a key in use, or of a class, in which the pattern is found."""
    names = dict.fromkeys([*keys_in_use(config), *class_names(config)])
    return next(filter(pattern.search, names), None)


def contrastive_reason(config: Config) -> str | None:
    """Returns why accumulation cannot make up for a smaller batch, if the loss shows that."""
    sign = first_sign(config, _COMPARES_SAMPLES)
    return sign and f"{sign} suggests a loss that compares the samples of a batch"

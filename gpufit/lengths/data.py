"""The data that a config names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpufit.lengths.layouts import Layout


@dataclass(frozen=True)
class Source:
    name: str  # of a file or a folder, or a pattern
    layout: Layout
    loader: str | None = None  # such as "json", where the config says how to read the files


@dataclass(frozen=True)
class Data:
    sources: Sequence[Source]  # those for evaluation too
    tokenizer: str | None = None  # where it is not the model's

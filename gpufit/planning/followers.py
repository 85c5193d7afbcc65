"""The values that a Python file works out from its batch, and that an edit would move."""

from __future__ import annotations

import math
from collections.abc import Mapping

from gpufit.config.config import Config, Edits
from gpufit.documents import Document


def moved_by(config: Config, edits: Edits) -> list[str]:
    """Returns the names of those that these further edits change."""
    names = []
    for document in config.documents:
        if document.program and document.program.followers:
            old, new = (_followers(one, document) for one in (config, config.edited(edits)))
            names += [name for name in old if not _is_same(old[name], new.get(name))]
    return names


def _followers(config: Config, document: Document) -> Mapping[str, object]:
    homes = [(*config.home(key), value) for key, value in config.edits.items()]
    program = document.edit({key: new for home, key, new in homes if home is document}).program
    return program.followers if program else {}


def _is_same(old: object, new: object) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new)
    return old == new

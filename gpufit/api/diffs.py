"""The changed lines of a config and of the file that it links to."""

from __future__ import annotations

import difflib

from gpufit.api.writing import Written
from gpufit.configs.source import Source
from gpufit.documents import Document


def unified_diff(original: Source, new: Written) -> str:
    pairs: list[tuple[Document, Document]] = [(original.document, new.source.document)]
    if original.link and new.companion:
        pairs.append((original.link.document, new.companion))
    return "".join(
        f"{line}\n"
        for old, edited in pairs
        for line in difflib.unified_diff(
            old.text.splitlines(),
            edited.text.splitlines(),
            old.path.name,
            f"{old.path.name} (optimized)",
            n=0,  # the lines around a change may hold a token
            lineterm="",
        )
    )

"""The changed lines of a config and of the file that it links to."""

from __future__ import annotations

import difflib
import re

from gpufit.api.writing import Written
from gpufit.configs.source import Source
from gpufit.documents import Document
from gpufit.redaction import redacted, secrets_in


def unified_diff(original: Source, new: Written) -> str:
    pairs = [(original.document, new.source.document)]
    if original.link and new.companion:
        pairs.append((original.link.document, new.companion))
    diff = "".join(
        f"{line}\n"
        for old, edited in pairs
        for line in difflib.unified_diff(
            _lines(old),
            _lines(edited),
            old.path.name,
            f"{old.path.name} (optimized)",
            n=0,  # the fewer lines, the fewer that may hold a token
            lineterm="",
        )
    )
    return redacted(diff, secrets_in(original.data))


def _lines(document: Document) -> list[str]:
    """`splitlines` would also break at characters that end no line in these formats."""
    return re.split(r"\r\n|\r|\n", document.text)

"""The versions of the libraries beside gpufit, found without importing them."""

from __future__ import annotations

import re
from functools import cache


@cache
def installed(package: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def older_than(package: str, *release: int) -> bool:
    """A package that is not installed is taken to be current."""
    version = installed(package)
    return version is not None and tuple(map(int, re.findall(r"\d+", version))) < release

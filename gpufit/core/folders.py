"""The folders that gpufit looks for: its cache, and the root of a repository."""

from __future__ import annotations

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("GPUFIT_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("gpufit")


def repository_root(folder: Path) -> Path | None:
    """Return the nearest folder that has a `.git`, from this absolute one upwards."""
    above = (folder, *folder.parents)
    return next((path for path in above if os.path.lexists(path / ".git")), None)

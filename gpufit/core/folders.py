"""What gpufit looks for: its cache, the root of a repository, and a file that is named."""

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


def find_file(name: str, named_in: Path, folder: str = "") -> Path | None:
    """Return the file that a config or a script names, after the script has moved to `folder`.

    A program resolves a path from where it is started: here, or a folder above the config.
    """
    for start in (Path(), *named_in.absolute().parents):
        if os.path.isfile(start / folder / name):  # noqa: PTH113  # this one never raises
            return start / folder / name
    return None

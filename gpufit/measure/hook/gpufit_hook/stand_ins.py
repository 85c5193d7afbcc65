"""Where the program's own version of a file is kept."""

from __future__ import annotations

import os


def stand_in_name(path: str) -> str:
    """Return the stand-in of an absolute path, relative to the scratch folder."""
    drive, rest = os.path.splitdrive(path)
    return os.sep.join(filter(None, ["stand-ins", drive.strip(":\\"), rest.lstrip(os.sep)]))

"""Where in the program something happens."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_BELOW_THE_PROGRAM = tuple(f"{folder}/" for folder in (Path(__file__).parents[1], *torch.__path__))


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        path = Path(self.file)
        return f"{path.name if is_own(self.file) else Path(*path.parts[-2:])}:{self.line}"


def frames() -> Iterator[FrameType]:
    """The calls that are under way, the innermost first, without gpufit's and torch's."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(_BELOW_THE_PROGRAM):
            yield frame
        frame = frame.f_back


def here() -> Place:
    frame = next(frames(), None)
    return Place(frame.f_code.co_filename, frame.f_lineno) if frame else Place("torch", 0)


@cache
def is_own(file: str) -> bool:
    """Whether a source file is the user's, and not that of Python or of an installed library."""
    is_installed = "-packages" in file or file.startswith(_STANDARD_LIBRARY)
    return not (is_installed or file.startswith(("<frozen", *_BELOW_THE_PROGRAM)))

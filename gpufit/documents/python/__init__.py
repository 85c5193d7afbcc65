"""Python files: their settings are worked out from the syntax tree, and nothing is run.

`interpreter` follows the code, `kinds` finds the settings in what it saw, and `editing` the places
to write them.
"""

from __future__ import annotations

from pathlib import Path

from gpufit.documents.python.file import PythonFile
from gpufit.documents.python.syntax import Source


def parse(text: str, path: Path, line: int | None) -> PythonFile:
    return PythonFile(Source(text), path, line)

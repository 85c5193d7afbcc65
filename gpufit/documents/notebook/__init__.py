"""Jupyter notebooks. Only the sources of the code cells are read, and only they are edited."""

from __future__ import annotations

from pathlib import Path

from gpufit.documents.notebook.notebook import Notebook, read_notebook


def parse(text: str, path: Path, line: int | None) -> Notebook:
    return read_notebook(text, path, line)

"""Lengths on disk, under a hash of all that shapes them. Whatever goes wrong here is a miss."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpufit.core.folders import cache_folder
from gpufit.core.versions import installed
from gpufit.lengths.result import Lengths


def path_for(request: object, files: Iterable[Path]) -> Path:
    """A file counts as the same while its path, size and time of change are."""
    code = sorted(Path(__file__).parent.glob("*.py"))
    stamps = [(str(f.absolute()), f.stat().st_size, f.stat().st_mtime_ns) for f in (*files, *code)]
    key = hashlib.sha256(ascii((request, stamps, installed("tokenizers"))).encode()).hexdigest()
    return cache_folder() / "lengths" / f"{key}.json"


def load(path: Path) -> Lengths | None:
    with suppress(OSError, ValueError, TypeError):
        return Lengths(**json.loads(path.read_bytes()))
    return None


def store(path: Path, lengths: Lengths) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(vars(lengths)))

"""Traces on disk, under a hash of all that shapes them. Whatever goes wrong here is a miss."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpufit.memory.trace import Request, Trace
from gpufit.run import UserModel
from gpufit.versions import installed

MOST_TRACES = 2000

_LIBRARIES = ("torch", "transformers", "peft")


def load(request: Request) -> Trace | None:
    try:
        # zlib's checksum catches a file that is damaged or still being written.
        return Trace(**json.loads(zlib.decompress(_path(request).read_bytes())))
    except (OSError, zlib.error, ValueError, TypeError):
        return None


def store(request: Request, trace: Trace) -> None:
    if isinstance(request.run.model, UserModel):  # no key can cover all that such code reads
        return
    path = _path(request)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(zlib.compress(json.dumps(vars(trace)).encode(), 1))
        stored = list(path.parent.glob("*.trace"))
        if len(stored) > MOST_TRACES:
            for old in sorted(stored, key=os.path.getmtime)[: MOST_TRACES // 2]:
                old.unlink()


def _path(request: Request) -> Path:
    folder = os.environ.get("GPUFIT_CACHE_DIR")
    if not folder:
        import platformdirs

        folder = platformdirs.user_cache_dir("gpufit")
    name = hashlib.sha256(ascii((_environment(), request)).encode()).hexdigest()
    return Path(folder) / "traces" / f"{name}.trace"


@cache
def _environment() -> str:
    """The versions of the libraries that are traced, and the code that traces them."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(repr([installed(name) for name in _LIBRARIES]).encode())
    for source in [*sorted(package.glob("worker/*.py")), package / "memory" / "trace.py"]:
        digest.update(source.read_bytes())
    return digest.hexdigest()

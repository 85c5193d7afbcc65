"""gpufit.apply and gpufit.restore"""

from __future__ import annotations

from pathlib import Path

from gpufit import storage


def apply(
    file: str | Path | None = None, *, backup: bool = True, force: bool = False
) -> storage.Applied:
    """Put an optimized copy in place of its original: by default the last made from this folder."""
    return storage.apply(None if file is None else Path(file), backup=backup, force=force)


def restore(config: str | Path | None = None, *, force: bool = False) -> storage.Restored:
    """Undo a config's last apply: by default the last done from this folder."""
    return storage.restore(None if config is None else Path(config), force=force)

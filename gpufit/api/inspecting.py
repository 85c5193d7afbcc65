"""gpufit.inspect"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from gpufit.api.assessor import open_config
from gpufit.api.results import Inspection, Setting
from gpufit.dialects.hints import SETTINGS, Hints
from gpufit.documents import dotted


def inspect(
    config: str | Path,
    *,
    values: Mapping[str, object] | None = None,
    keys: Mapping[str, str] | None = None,
    dialect: str | None = None,
) -> Inspection:
    """What gpufit reads in a config. Needs no torch and no model."""
    read = open_config(config, Hints.parse(values or {}, keys or {}, dialect))
    settings = {}
    for name in SETTINGS:
        key = read.key(name)
        settings[name] = Setting(dotted(key) if key else None, getattr(read, name))
    return Inspection(Path(config), read.name, settings)

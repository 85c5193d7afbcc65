"""gpufit.inspect"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from gpufit.api.opening import open_config
from gpufit.api.results import Inspection, Setting
from gpufit.config.dialect import Dialect
from gpufit.config.hints import SETTINGS
from gpufit.config.source import DeferredError
from gpufit.documents import Tagged, dotted


def inspect(
    config: str | Path,
    *,
    values: Mapping[str, object] | None = None,
    keys: Mapping[str, str] | None = None,
    dialect: str | None = None,
) -> Inspection:
    """What gpufit reads in a config. Needs no torch and no model."""
    read = open_config(config, values, keys, dialect)
    try:
        read.check()
        read.micro_batch  # noqa: B018
        warnings = read.cautions()
    except DeferredError as error:  # it stops a plan, but the reading can still be shown
        warnings = [f"{error.message}. {error.hint}"]
    settings = {name: _setting(read, name) for name in SETTINGS}
    return Inspection(Path(config), read.name, settings, warnings)


def _setting(config: Dialect, name: str) -> Setting:
    key = config.key(name)
    stated = config.source.get(key)
    try:
        value = getattr(config, name)
    except DeferredError:
        value = stated
    if config.source.is_deferred(key) and name != "precision":
        value = config.source.text(key) if isinstance(stated, Tagged) else stated
    return Setting(dotted(key) if key else None, value)

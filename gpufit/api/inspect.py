"""gpufit.inspect"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from gpufit.config.hints import SETTINGS, Hints
from gpufit.config.settings import Settings
from gpufit.core.results import Inspection, Setting
from gpufit.dialects.load import load_setup
from gpufit.documents import Tagged, dotted
from gpufit.planning.project import project_choices


def inspect(
    config: str | Path,
    *,
    values: Mapping[str, object] | None = None,
    keys: Mapping[str, str] | None = None,
    dialect: str | None = None,
) -> Inspection:
    """Returns what gpufit reads in a config. Needs no torch and no model."""
    setup = load_setup(config, Hints.parse(values, keys, dialect), project_choices(config).hints)
    settings, deferred = setup.settings, setup.settings.deferred
    # A batch that is worked out elsewhere stops a plan, but the reading can still be shown.
    warnings = [f"{deferred.message}. {deferred.hint}"] if deferred else [*settings.warnings]
    shown = {name: _setting(settings, name) for name in SETTINGS}
    return Inspection(Path(config), setup.dialect.name, shown, warnings)


def _setting(settings: Settings, name: str) -> Setting:
    config, key, value = settings.keys.config, settings.keys.of(name), getattr(settings, name)
    is_unknown = type(value) is int and value == 0
    if is_unknown or (config.is_deferred(key) and name != "precision"):
        value = config.text(key) if isinstance(config.get(key), Tagged) else config.get(key)
    return Setting(dotted(key) if key else None, value)

"""gpufit.inspect"""

from __future__ import annotations

from collections.abc import Mapping

from gpufit.config.hints import SETTINGS, Hints
from gpufit.config.settings import Settings
from gpufit.core.redaction import redacted, secrets_in
from gpufit.core.results import Inspection, Setting
from gpufit.dialects.load import Input, load_setup, place_of
from gpufit.dialects.programs import program_doubts
from gpufit.dialects.stages import stages_of
from gpufit.documents import Tagged, dotted
from gpufit.planning.project import project_choices


def inspect(
    config: Input,
    *,
    values: Mapping[str, object] | None = None,
    keys: Mapping[str, str] | None = None,
    dialect: str | None = None,
    line: int | None = None,
) -> Inspection:
    """Returns what gpufit reads in a file or a command. Needs no torch and no model."""
    hints = Hints.parse(values, keys, dialect, line=line)
    setup = load_setup(config, hints, project_choices(place_of(config)).hints)
    stages = {dotted(stage.config.hints.stage): stage.settings for stage in stages_of(setup)}
    warnings = [text for settings in stages.values() for text in _warnings(settings)]
    warnings += [doubt.message for doubt in program_doubts(setup.config)]
    shown = {
        stage: {name: _setting(settings, name) for name in SETTINGS}
        for stage, settings in stages.items()
    }
    secrets = list(secrets_in(setup.config.data))
    return Inspection(
        setup.config.document.file,
        setup.dialect.name,
        next(iter(shown.values())),
        [redacted(text, secrets) for text in dict.fromkeys(warnings)],
        stages=shown if len(shown) > 1 else {},
        command=setup.config.command,
    )


def _warnings(settings: Settings) -> list[str]:
    """A batch that is worked out elsewhere stops a plan, but the reading can still be shown."""
    deferred = settings.deferred
    return [f"{deferred.message}. {deferred.hint}"] if deferred else [*settings.warnings]


def _setting(settings: Settings, name: str) -> Setting:
    config, key, value = settings.keys.config, settings.keys.of(name), getattr(settings, name)
    is_unknown = type(value) is int and value == 0
    is_open = config.is_deferred(key) and name not in ("precision", *config.hints.facts)
    if is_unknown or is_open:
        value = config.text(key) if isinstance(config.get(key), Tagged) else config.get(key)
    if name in settings.assumed:
        value = None
    return Setting(dotted(key) if key else None, value)

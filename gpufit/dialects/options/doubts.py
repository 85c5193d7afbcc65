"""From a framework's classed options to the doubts about one config."""

from __future__ import annotations

from gpufit.core.doubts import Notes
from gpufit.dialects.dialect import Setup


def doubt_options(setup: Setup, notes: Notes) -> None:
    config = setup.config
    for key, option in setup.dialect.options.unmodelled.items():
        if config.is_on(key) and config.get(key) not in option.unless:
            message = f"{option.feature} ({key}) is not modelled."
            notes.doubt(message, option.direction, option.parts)

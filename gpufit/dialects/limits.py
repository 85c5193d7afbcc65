"""Refuse a run that is past a limit, and point at the place that makes it so."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from gpufit.config.config import Config
from gpufit.config.references import leaves
from gpufit.core.doubts import Notes
from gpufit.core.errors import GpufitError
from gpufit.dialects.dialect import Setup
from gpufit.documents import KeyPath, dotted, read_document
from gpufit.models.dimensions import Excess, first_excess

# Its divisors are listed, which takes as many steps as its square root.
MAX_STEP_SAMPLES = 10**12

_HINT = "Correct it. If it is meant, `gpufit optimize --strategy rules` needs no model."


def check_batch(setup: Setup) -> None:
    settings = setup.settings
    samples = settings.micro_batch * settings.accumulation * settings.world_size
    if samples > MAX_STEP_SAMPLES:
        message = Excess("the effective batch", samples, MAX_STEP_SAMPLES).message()
        raise setup.config.error(
            setup.keys.of("micro_batch"), message, "Correct the batch or its accumulation."
        )


def check_dimensions(setup: Setup) -> None:
    """Once is enough, as a plan raises nothing but the batch, and a huge one is never built."""
    try:
        run = setup.dialect.describe(setup, Notes())
    except GpufitError:
        return  # nothing will be traced, and whoever needs the run is told why
    if excess := first_excess(run):
        raise _refusal(setup, excess)


def _refusal(setup: Setup, excess: Excess) -> GpufitError:
    config, card = setup.config, setup.config.card
    own = setup.keys.of(excess.name)
    if own and config.number(own) == excess.size:
        return config.error(own, excess.message(dotted(config.home(own)[1])), _HINT)
    if config.hints.facts.get(excess.name) == excess.size:
        return GpufitError(excess.message(f"--set {excess.name}"), _HINT)
    if key := _stating(config, excess):
        return config.error(key, excess.message(dotted(config.home(key)[1])), _HINT)
    if card and card.path and excess.in_card:
        message, line = excess.message(dotted(excess.in_card)), _line(card.path, excess.in_card)
        return GpufitError(message, _HINT, file=card.path, line=line)
    is_batch = excess.name.startswith("batch")
    return config.error(setup.keys.of("micro_batch") if is_batch else None, excess.message(), _HINT)


def _stating(config: Config, excess: Excess) -> KeyPath | None:
    """A dialect may read a dimension from any key, so the key is found by its value."""
    keys = [key for key, _ in leaves(config.data) if config.number(key) == excess.size]
    named = [key for key in keys if key[-1] == excess.name]
    is_the_cards = config.card and excess.in_card and config.card.at(excess.in_card) == excess.size
    return next(iter(named if is_the_cards else named + keys), None)


def _line(path: Path, key: KeyPath) -> int | None:
    with suppress(GpufitError):  # a model's file may be larger than a config
        return read_document(path).line(key)
    return None

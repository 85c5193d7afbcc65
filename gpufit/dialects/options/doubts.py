"""From a framework's classed options to the doubts about one config."""

from __future__ import annotations

from collections.abc import Iterator

from gpufit.config.config import Config
from gpufit.core.doubts import Notes
from gpufit.core.run import Run, UserModel
from gpufit.dialects.dialect import Setup
from gpufit.dialects.options.table import Options, Unmodelled
from gpufit.dialects.options.unread import note_unread
from gpufit.documents import KeyPath, dotted


def doubt_options(setup: Setup, run: Run, notes: Notes) -> None:
    """Adds a doubt for each unmodelled option that is on, and names the keys that are no option."""
    config, options = setup.config, setup.dialect.options
    if not options.names:
        return
    unread = []
    for key in _keys_in(config, options, ()):
        entry = options.entry(dotted(key))
        if entry is None:
            unread.append(key)
        elif (option := options.unmodelled.get(entry)) and _applies(option, config, key, run):
            message = f"{option.feature} ({dotted(key)}) is not modelled."
            parts = option.parts_in(config, run) if option.parts_in else option.parts
            notes.doubt(message, option.direction, parts)
    if unread:
        # An option may take its value from another key, by a reference.
        known = {*setup.keys.stated.values(), *map(config.origin, options.modelled.split())}
        note_unread(config, unread, notes, known)


def _keys_in(config: Config, options: Options, block: KeyPath) -> Iterator[KeyPath]:
    """Yields the keys of a block, and those of each inner block whose keys are classed apart."""
    for name in config.get(block) if block else config.data:
        key = (*block, name)
        if dotted(key) in options.blocks and isinstance(config.get(key), dict):
            yield from _keys_in(config, options, key)
        elif dotted(key) not in options.blocks or dotted(key) in options.names:
            yield key


def _applies(option: Unmodelled, config: Config, key: KeyPath, run: Run) -> bool:
    if not config.is_on(key) or config.get(key) in option.unless:
        return False
    # A workload's run does not show what its function does, so it rules nothing out.
    return option.when is None or isinstance(run.model, UserModel) or option.when(run)

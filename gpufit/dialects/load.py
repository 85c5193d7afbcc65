"""From a path and the user's hints to a Setup that is ready to plan for."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpufit.config.config import Config, Link
from gpufit.config.hints import Hints
from gpufit.config.references import first_excess
from gpufit.core.errors import EstimateError
from gpufit.dialects import dialect_of
from gpufit.dialects.dialect import Setup
from gpufit.dialects.lengths import with_lengths
from gpufit.dialects.limits import check_batch, check_dimensions
from gpufit.documents import KeyPath, dotted, read_document
from gpufit.models.lookup import find_model, models_directory


def load_setup(path: str | Path, hints: Hints, standing: Hints) -> Setup:
    """Returns the file's Setup. `standing` are a project's hints, which the others win over."""
    config = _within_limits(Config(read_document(Path(path))))
    # A project's keys are for whichever of its configs has them.
    shared_keys = {name: key for name, key in standing.keys.items() if config.has(key)}
    facts, keys = {**standing.facts, **hints.facts}, {**shared_keys, **hints.keys}
    setup = setup_of(replace(config, hints=replace(hints, facts=facts, keys=keys)))
    if link := _link(setup.config, setup.dialect.link(setup.config)):
        return Setup(_within_limits(replace(setup.config, link=link)), setup.dialect)
    return setup


def setup_of(config: Config) -> Setup:
    for setting, key in config.hints.keys.items():
        if not config.has(key):
            message = f"--key {setting}={dotted(key)} names a key that the file does not have"
            raise config.error(None, message, "Check its spelling and letter case.")
    if config.has("distributed_type") and config.has("compute_environment", "num_processes"):
        count, hint = int(config.number("num_processes")), "Pass the training config instead"
        if count > 1 and config.is_on("distributed_type"):
            hint += f", with --set world_size={count}"
        message = "this is an Accelerate launcher file, which sets no batch size"
        raise config.error(None, message, f"{hint}.")
    return Setup(config, dialect_of(config))


def checked(setup: Setup) -> Setup:
    """Returns the Setup, or raises if it cannot be planned for or has a wrong value."""
    if setup.settings.deferred:
        raise setup.settings.deferred
    check_batch(setup)
    return setup


def with_model(
    setup: Setup,
    models_dir: str | Path | None,
    progress: Callable[[str], None] | None = None,
    may_cut: bool = False,
) -> Setup:
    """Returns the Setup with its model's card and its data's lengths, or the reasons for none.

    Every trace starts here, so this is where dimensions are held to their limits.
    """
    config, folder = setup.config, models_directory(models_dir)
    if config.hints.workload:
        return setup
    for name in setup.settings.model_sources:
        try:
            config = replace(config, card=find_model(name, config.document.path.parent, folder))
            break
        except EstimateError as error:
            config = replace(config, card_error=error)
    setup = with_lengths(Setup(config, setup.dialect), folder, progress, may_cut)
    check_dimensions(setup)
    return setup


def _within_limits(config: Config) -> Config:
    if found := first_excess(config.data):
        key, excess = found
        hint = "Use fewer or smaller ones, and look for any that refer to each other."
        raise config.error(key, f"references expand to {excess}", hint)
    return config


def _link(config: Config, key: KeyPath | None) -> Link | None:
    """Launchers resolve the path from where they run: here, or a folder above the config."""
    name = config.get(key)
    if key is None or not isinstance(name, str):
        return None
    for folder in (Path(), *config.document.path.absolute().parents):
        if os.path.isfile(folder / name):  # noqa: PTH113  # this one never raises
            return Link(key, read_document(folder / name))
    return None

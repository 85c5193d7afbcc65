"""From a path and the user's options to a config that is ready to plan for."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpufit.api.project import project_choices
from gpufit.config.dialect import Dialect
from gpufit.config.hints import SETTINGS, Hints, key_path
from gpufit.config.oversize import check_batch, check_dimensions
from gpufit.config.references import first_excess
from gpufit.config.source import Link, Source
from gpufit.core.errors import EstimateError
from gpufit.dialects import read_config
from gpufit.documents import read_document
from gpufit.models.lookup import find_model


def open_config(
    path: str | Path,
    values: Mapping[str, object] | None,
    keys: Mapping[str, str] | None,
    dialect: str | None,
    workload: str | None = None,
) -> Dialect:
    source = _bounded(Source(read_document(Path(path))))
    project = project_choices(Path(path))
    # A project's keys are for whichever of its configs has them.
    shared_keys = {name: key for name, key in project.keys.items() if source.has(key_path(key))}
    hints = Hints.parse(
        {**project.values, **(values or {})}, {**shared_keys, **(keys or {})}, dialect, workload
    )
    config = read_config(replace(source, hints=hints))
    link = _link(config)
    return type(config)(_bounded(replace(config.source, link=link))) if link else config


def _bounded(source: Source) -> Source:
    if found := first_excess(source.data):
        key, excess = found
        hint = "Use fewer or smaller ones, and look for any that refer to each other."
        raise source.error(key, f"references expand to {excess}", hint)
    return source


def checked(config: Dialect) -> Dialect:
    """Report a file that cannot be planned for, or a wrong value, before any work is done."""
    config.check()
    for setting in SETTINGS:
        getattr(config, setting)
    check_batch(config)
    return config


def _link(config: Dialect) -> Link | None:
    """Launchers resolve the path from where they run: here, or a folder above the config."""
    key = config.link_key()
    name = config.source.get(key)
    if key is None or not isinstance(name, str):
        return None
    for folder in (Path(), *config.source.document.path.absolute().parents):
        if os.path.isfile(folder / name):  # noqa: PTH113  # this one never raises
            return Link(key, read_document(folder / name))
    return None


def with_model(config: Dialect, models_dir: Path | None) -> Dialect:
    """The config with its model's card, or with the reason why there is none. Every trace starts
    here, so this is where dimensions are held to their limits."""
    if config.source.hints.workload:
        return config
    config = _with_card(config, models_dir)
    check_dimensions(config)
    return config


def _with_card(config: Dialect, models_dir: Path | None) -> Dialect:
    source = config.source
    for name in config.model_names():
        try:
            card = find_model(name, source.document.path.parent, models_dir)
        except EstimateError as error:
            source = replace(source, card_error=error)
        else:
            return type(config)(replace(source, card=card))
    return type(config)(source)

"""Find and read the files that a config or a command names."""

from __future__ import annotations

from dataclasses import replace

from gpufit.config.config import Config
from gpufit.config.links import Link
from gpufit.core.folders import find_file
from gpufit.documents import KeyPath, read_document


def with_base(config: Config) -> Config:
    """Returns a command's config with the file whose settings it overrides."""
    key = config.program.config_key
    link = _link(config, (key,), is_base=True) if key else None
    # A model's config.json describes no run.
    if link is None or "architectures" in link.document.data:
        return config
    return replace(config, links=(link,))


def with_link(config: Config, key: KeyPath | None) -> Config:
    """Returns the config with the file that the key names, if there is one."""
    link = _link(config, key, is_base=False) if key else None
    return replace(config, links=(*config.links, link)) if link else config


def missing_base(config: Config) -> str | None:
    """Returns the name of a command's config file, if that was not found."""
    key = config.program.config_key
    if key is None or config.base:
        return None
    name = str(config.document.data[key])
    return None if find_file(name, config.document.path, config.program.folder) else name


def _link(config: Config, key: KeyPath, is_base: bool) -> Link | None:
    name = config.get(key)
    if not isinstance(name, str):
        return None
    path = find_file(name, config.document.path, config.program.folder)
    return Link(key, name, read_document(path), is_base) if path else None

"""Lightning's `devices` and `num_nodes`, wherever a file has them."""

from __future__ import annotations

from gpufit.config.dialect import Changes
from gpufit.config.source import Source
from gpufit.documents import KeyPath


def devices_in(source: Source, block: KeyPath) -> int:
    """`auto` and -1 mean whatever the machine has, which on the target is one."""
    key = source.first((*block, "devices"), (*block, "gpus"))
    value = source.get(key)
    listed = isinstance(value, list) or "," in str(value)
    each = len(source.names(key)) if listed and not source.is_deferred(key) else source.number(key)
    return int(max(each, 1) * max(source.number((*block, "num_nodes")), 1))


def to_one_device(source: Source, block: KeyPath) -> Changes:
    if devices_in(source, block) == 1:
        return {}
    keys = [source.first((*block, name)) for name in ("devices", "gpus", "num_nodes")]
    return {key: 1 for key in keys if source.get(key) is not None and not source.is_deferred(key)}

"""Lightning's `devices` and `num_nodes`, wherever a file has them."""

from __future__ import annotations

from gpufit.config.config import Changes, Config
from gpufit.documents import KeyPath


def devices_in(config: Config, block: KeyPath) -> int:
    """`auto` and -1 mean whatever the machine has, which on the target is one."""
    key = config.first((*block, "devices"), (*block, "gpus"))
    value = config.get(key)
    listed = isinstance(value, list) or "," in str(value)
    each = len(config.names(key)) if listed and not config.is_deferred(key) else config.number(key)
    return int(max(each, 1) * max(config.number((*block, "num_nodes")), 1))


def to_one_device(config: Config, block: KeyPath) -> Changes:
    if devices_in(config, block) == 1:
        return {}
    keys = [config.first((*block, name)) for name in ("devices", "gpus", "num_nodes")]
    return {key: 1 for key in keys if config.get(key) is not None and not config.is_deferred(key)}

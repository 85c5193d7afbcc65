"""A Hydra config that holds settings of Lightning's Trainer."""

from __future__ import annotations

from dataclasses import replace

from gpufit.config.config import Config
from gpufit.config.settings import Settings
from gpufit.dialects import hydra, lightning


def detect(config: Config) -> bool:
    return hydra.detect(config) and lightning.detect(config)


def read(config: Config) -> Settings:
    found = hydra.candidates(config)
    # Only a block with its own `_target_` is known to be the whole of the Trainer.
    is_whole = config.has((*lightning.trainer_block(config), "_target_"))
    keys = hydra.with_batch(lightning.find_keys(config, found, {}, adds=is_whole))
    return hydra.with_warnings(lightning.settings_of(keys, found))


DIALECT = replace(
    lightning.DIALECT,
    name="hydra",
    command=hydra.COMMAND,
    detect=detect,
    read=read,
    doubts=hydra.without_bookkeeping(lightning.doubts),
)

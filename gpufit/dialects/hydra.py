"""Hydra. A file is one fragment of many, so a key that it lacks may well be set in another."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Keys
from gpufit.config.settings import Settings
from gpufit.dialects import generic
from gpufit.dialects.dialect import Setup

COMMAND = "python train.py"  # Hydra finds its files by itself
_OVERRIDDEN = "Another Hydra fragment, or the command line, may override this file's values."


def detect(config: Config) -> bool:
    is_package = config.document.text.lstrip().startswith("# @package")
    return is_package or isinstance(config.get("defaults"), list) or config.has("_target_")


def read(config: Config) -> Settings:
    found = generic.candidates(config)
    keys = with_batch(generic.find_keys(config, found, {}))
    return as_fragment(generic.home_made_settings(keys, found))


def with_batch(keys: Keys) -> Keys:
    """Returns the keys, or raises if the batch is left to another fragment."""
    if not keys.of("micro_batch") and not keys.of("global_batch"):
        raise keys.config.error(
            None,
            "this Hydra fragment sets no training batch size",
            "Pass the one that does, often in data/ or experiment/, or use --key micro_batch=.",
        )
    return keys


def as_fragment(settings: Settings) -> Settings:
    return replace(settings, warnings=[*settings.warnings, _OVERRIDDEN])


def trial_overrides(setup: Setup, output: Path) -> Changes:
    """Hydra makes a folder for each run. A file without a list of defaults may not be Hydra's."""
    return {"hydra.run.dir": str(output)} if setup.config.has("defaults") else {}


DIALECT = replace(
    generic.DIALECT,
    name="hydra",
    command=COMMAND,
    detect=detect,
    read=read,
    trial_overrides=trial_overrides,
)

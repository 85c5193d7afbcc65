"""Hydra. Unless the whole tree is at hand, a key that a file lacks may well be set in another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpufit.config.config import Changes, Config
from gpufit.config.keys import Keys
from gpufit.config.settings import Settings
from gpufit.core.doubts import Notes
from gpufit.dialects import generic
from gpufit.dialects.dialect import Setup
from gpufit.dialects.hydra_tree import composed
from gpufit.documents import REMOVE, KeyPath, dotted

COMMAND = "python train.py"  # Hydra finds its files by itself
_OVERRIDDEN = "Another Hydra fragment, or the command line, may override this file's values."
# Blocks about where results go, whatever the keys in them are called.
_BOOKKEEPING = ("hydra", "logger", "loggers", "paths", "extras", "wandb", "tags")
_NO_SETTINGS = (*_BOOKKEEPING, "callbacks")


def detect(config: Config) -> bool:
    is_package = config.document.text.lstrip().startswith("# @package")
    return is_package or _has_defaults(config) or _is_command(config) or config.has("_target_")


def read(config: Config) -> Settings:
    found = candidates(config)
    keys = with_batch(generic.find_keys(config, found, {}))
    return with_warnings(generic.home_made_settings(keys, found))


def candidates(config: Config) -> generic.Candidates:
    """Of several keys that could hold a setting, those that the file itself writes come first."""
    return {
        setting: [key for key in keys if not _is_inherited(config, key)] or keys
        for setting, keys in _all_candidates(config).items()
    }


def with_batch(keys: Keys) -> Keys:
    """Returns the keys, or raises if the batch is left to another fragment."""
    config, tree = keys.config, composed(keys.config)
    if keys.of("micro_batch") or keys.of("global_batch"):
        return keys
    if tree and tree.failure:
        raise tree.failure
    if _is_whole(config):
        message = "no training batch size was found in the config that Hydra composes"
        hint = "Choose an experiment that sets it, or name its key with --key micro_batch=a.b."
        raise config.error(None, message, hint)
    message = "this Hydra fragment sets no training batch size"
    if tree and (missing := tree.composition.missing):
        message += f", and {missing[0]} was not found"
    hint = "Pass the one that does, often in data/ or experiment/, or use --key micro_batch=."
    raise config.error(None, message, hint)


def with_warnings(settings: Settings) -> Settings:
    config, batch = settings.keys.config, settings.keys.of("micro_batch")
    warnings = [*settings.warnings] if _is_whole(config) else [*settings.warnings, _OVERRIDDEN]
    if batch and composed(config) and "micro_batch" not in config.hints.keys:
        warnings += [
            f"{dotted(batch)} is taken as the batch, although the tree also has {dotted(other)}. "
            "--key micro_batch= names another."
            for other in _all_candidates(config).get("micro_batch", [])[:2]
            if other != batch
        ][:1]
    return replace(settings, warnings=warnings)


def without_bookkeeping(doubts: Callable[[Setup, Notes], None]) -> Callable[[Setup, Notes], None]:
    """Returns `doubts`, blind to the blocks that say nothing about memory."""

    def narrowed(setup: Setup, notes: Notes) -> None:
        read = {key[0] for key in setup.keys.stated.values()}
        doubts(setup.edited({(name,): REMOVE for name in _BOOKKEEPING if name not in read}), notes)

    return narrowed


def trial_overrides(setup: Setup, output: Path) -> Changes:
    """Hydra makes a folder for each run. A file without a list of defaults may not be Hydra's."""
    return {"hydra.run.dir": str(output)} if _has_defaults(setup.config) else {}


def _all_candidates(config: Config) -> generic.Candidates:
    return {
        setting: [key for key in keys if key[0] not in _NO_SETTINGS]
        for setting, keys in generic.candidates(config).items()
    }


def _has_defaults(config: Config) -> bool:
    return composed(config) is not None or isinstance(config.get("defaults"), list)


def _is_command(config: Config) -> bool:
    program = config.document.program
    return program is not None and program.framework == "hydra"


def _is_whole(config: Config) -> bool:
    tree = composed(config)
    return tree.is_whole if tree else _is_command(config)


def _is_inherited(config: Config, key: KeyPath) -> bool:
    return config.document.parsed.inherited_from(key) is not None


DIALECT = replace(
    generic.DIALECT,
    name="hydra",
    command=COMMAND,
    detect=detect,
    read=read,
    doubts=without_bookkeeping(generic.doubts),
    trial_overrides=trial_overrides,
)

"""A home-made config with several stages or sections, of which each has a batch of its own."""

from __future__ import annotations

import re
from dataclasses import replace

from gpufit.config.config import Config
from gpufit.config.references import leaves
from gpufit.core.doubts import Notes
from gpufit.core.errors import GpufitError, SeveralBatchesError
from gpufit.dialects.common import search
from gpufit.dialects.dialect import Setup
from gpufit.documents import KeyPath, dotted

MOST_STAGES = 32

_STAGE_NAME = re.compile(r"stage|phase|pre_?train|fine_?tun|warm_?up|anneal|sft|dpo|distill", re.I)
# A section with one of these trains by itself.
_OWN_SCHEDULE = re.compile(
    r"(^|_)(lr|learning_rate|epochs?|steps|iters|iterations|optimizer)$", re.I
)


def stages_of(setup: Setup) -> list[Setup]:
    """Returns a Setup for each stage, or the Setup itself if it has only one."""
    batches = _batches(setup)
    sections = [_section(key, batches) for key in batches]
    if len(batches) < 2 or len(batches) > MOST_STAGES or not all(sections):
        return [setup]
    stages = dict(zip(sections, batches, strict=True))
    config = setup.config
    return [
        Setup(
            replace(config, hints=replace(config.hints, stage=stage, stages=stages)), setup.dialect
        )
        for stage in stages
    ]


def _batches(setup: Setup) -> list[KeyPath]:
    """Returns the keys that could each be the batch, and those of sections named like stages."""
    config = setup.config
    if config.hints.keys.keys() & {"micro_batch", "global_batch"}:
        return []
    try:
        key = setup.keys.of("micro_batch")
    except SeveralBatchesError as error:
        found = [tuple(key) for key in error.keys]
    except GpufitError:
        return []
    else:
        is_home_made = setup.dialect.name == "generic" and key and len(key) > 1
        found = [key] if key and is_home_made else []
    alike = {key[-1] for key in found}
    return [
        key
        for key, _ in leaves(config.data)
        if key in found or (key[-1] in alike and _is_a_stage_that_trains(config, key))
    ]


def _is_a_stage_that_trains(config: Config, key: KeyPath) -> bool:
    is_own = config.origin(key) == key and type(config.get(key)) is int
    return is_own and bool(_STAGE_NAME.search(dotted(key[:-1]))) and search.is_for_training(key)


def _section(key: KeyPath, batches: list[KeyPath]) -> KeyPath:
    """Returns the largest block that holds this batch and no other, or () if there is none."""
    blocks = (key[:end] for end in range(1, len(key)))
    others = [other for other in batches[: MOST_STAGES + 1] if other != key]
    return next((b for b in blocks if all(other[: len(b)] != b for other in others)), ())


def note_stages(config: Config, notes: Notes) -> None:
    stages = config.hints.stages
    if not stages:
        return
    names = ", ".join(map(dotted, stages))
    if all(_trains_alone(config, stage) for stage in stages):
        notes.assumptions.append(f"The stages run one after another: {names}.")
    else:
        notes.doubt(
            f"Each of these was traced alone: {names}. If one step takes a batch of each, it needs "
            "more. Name the only one that counts with --key micro_batch=, or pass --run.",
            "adds",
        )


def _trains_alone(config: Config, stage: KeyPath) -> bool:
    names = (str(key[-1]) for key, _ in leaves(config.get(stage), stage))
    return bool(_STAGE_NAME.search(dotted(stage))) or any(map(_OWN_SCHEDULE.search, names))

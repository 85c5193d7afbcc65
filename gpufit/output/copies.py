"""Put the conclusion of a plan on disk."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpufit.documents import Document
from gpufit.output import storage
from gpufit.planning.result import Conclusion


def save_copies(
    conclusions: Sequence[Conclusion], paths: Sequence[Path], original: Document, force: bool
) -> list[Conclusion]:
    """Returns the conclusions with their outputs. Those made together are recorded as a group."""
    group = os.urandom(8).hex() if len(paths) > 1 else None
    pairs = zip(conclusions, paths, strict=True)
    return [_save(conclusion, path, original, force, group) for conclusion, path in pairs]


def _save(
    conclusion: Conclusion, path: Path, original: Document, force: bool, group: str | None
) -> Conclusion:
    new, target, result = conclusion.new, conclusion.target, conclusion.result
    if new is None:
        return conclusion
    warnings = storage.save_copy(
        original.path,
        original.raw,
        path,
        new.config.document.raw,
        target=target.slug,
        force=force,
        companions={new.companion.path: new.companion.raw} if new.companion else {},
        group=group,
        gpu_kind=target.kind,
        world_size=conclusion.world_size,
        global_batch=conclusion.global_batch,
        needs_mib=result.memory.required_mib if result.memory else result.budget_mib,
    )
    result = replace(result, output=path, warnings=[*result.warnings, *warnings])
    return replace(conclusion, result=result)

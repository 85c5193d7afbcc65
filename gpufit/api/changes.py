"""The account of a plan: each key that changes, and what it saves."""

from __future__ import annotations

import difflib

from gpufit.api.assessor import Assessor
from gpufit.api.results import Change
from gpufit.dialects.base import Dialect
from gpufit.documents import REMOVE, Document, dotted
from gpufit.errors import EstimateError
from gpufit.planning.plan import Plan
from gpufit.units import to_mib


def list_changes(original: Dialect, plan: Plan, assessor: Assessor | None) -> list[Change]:
    """Each step's saving is on top of the steps listed before it."""
    changes = []
    config, required = original, _required_mib(original, assessor)
    for step in sorted(plan.steps, key=lambda step: step.lever != "batch"):
        config, before = config.edited(step.edits), required
        required = _required_mib(config, assessor)
        saving = None if before is None or required is None else before - required
        for position, (key, new) in enumerate(step.edits.items(), 1):
            change = Change(
                original.source.document.path,
                dotted(key),
                original.source.get(key),
                None if new is REMOVE else new,
                step.lever,
                saving if position == 1 or saving is None else 0,
                step.affects,
                step.reason if position == len(step.edits) else "",
            )
            changes.append(change)
    return changes


def _required_mib(config: Dialect, assessor: Assessor | None) -> int | None:
    try:
        return to_mib(assessor.footprint(config).required_bytes) if assessor else None
    except EstimateError:
        return None


def unified_diff(old: Document, new: Document) -> str:
    name = old.path.name
    lines = difflib.unified_diff(
        old.text.splitlines(), new.text.splitlines(), name, f"{name} (optimized)", lineterm=""
    )
    return "".join(f"{line}\n" for line in lines)

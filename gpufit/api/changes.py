"""The account of a plan: each key that changes, and what it saves."""

from __future__ import annotations

import re

from gpufit.api.assessor import Assessor
from gpufit.api.results import Change
from gpufit.api.writing import Written
from gpufit.config.dialect import Dialect
from gpufit.config.references import is_reference, leaves
from gpufit.config.source import Source
from gpufit.core.errors import EstimateError
from gpufit.core.units import to_mib
from gpufit.documents import REMOVE, dotted
from gpufit.planning.plan import Plan


def list_changes(original: Dialect, plan: Plan, assessor: Assessor | None) -> list[Change]:
    """Each step's saving is on top of the steps listed before it."""
    source, changes = original.source, []
    steps = sorted(plan.steps, key=lambda step: step.lever != "batch")
    last_writer = {key: step for step in plan.steps for key in step.edits}
    config, required = original, _required_mib(original, assessor)
    for step in steps:
        edits = {key: new for key, new in step.edits.items() if last_writer[key] is step}
        config = config.edited(edits)
        edits = {key: new for key, new in edits.items() if new != source.get(key)}
        if not edits:
            continue
        before, required = required, _required_mib(config, assessor)
        saving = None if before is None or required is None else before - required
        accumulation = config.slot("accumulation")  # the key that a batch's reason is about
        explained = accumulation if accumulation in edits else next(iter(edits))
        for position, (key, new) in enumerate(edits.items(), 1):
            document, inner = source.home(key)
            change = Change(
                document.path,
                dotted(inner),
                source.get(key),
                None if new is REMOVE else new,
                step.lever,
                saving if position == 1 or saving is None else 0,
                step.affects,
                step.reason if key == explained else "",
            )
            changes.append(change)
    return changes


def relinking(original: Source, new: Written, changes: list[Change]) -> list[Change]:
    """The change that points the config at its own copy of a linked file."""
    if not original.link or not new.companion:
        return []
    key = original.link.key
    old_name, new_name = (Source(s.document).get(key) for s in (original, new.source))
    path = original.document.path
    lever = next((change.lever for change in changes if change.file != path), "batch")
    return [Change(path, dotted(key), old_name, new_name, lever, 0, "speed", "its own copy")]


def side_effects(original: Source, plan: Plan) -> list[str]:
    """Warnings about the keys that refer to a changed one, or share its value by an anchor."""
    warnings = []
    origins = {k: original.origin(k) for k, value in leaves(original.data) if is_reference(value)}
    for key in plan.config.source.edits:
        document, inner = original.home(key)
        if followers := [k for k, origin in origins.items() if origin == key != k]:
            listed = ", ".join(map(dotted, followers[:20])) + ", ..." * (len(followers) > 20)
            warnings.append(f"These refer to {dotted(inner)}, and change too: {listed}.")
        line = document.line(inner)
        anchor = re.search(r":\s*&(\S+)", document.text.splitlines()[line - 1]) if line else None
        if anchor and f"*{anchor[1]}" in document.text:
            warnings.append(f"Keys that used *{anchor[1]} keep the old value of {dotted(inner)}.")
    return warnings


def _required_mib(config: Dialect, assessor: Assessor | None) -> int | None:
    try:
        return to_mib(assessor.footprint(config).required_bytes) if assessor else None
    except EstimateError:
        return None

"""The plan for a model that is unknown: a profile's rules of thumb."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

from gpufit.devices.target import Target
from gpufit.planning.plan import OPT_IN, Levers, Plan, pulled


def by_rules(plan: Plan, target: Target, levers: Levers, batch_factor: float | None) -> Plan:
    rules = target.rules
    factor = batch_factor or rules.batch_factor
    if factor and levers.permit("batch"):
        size = _scaled(plan.config.batch_sizes(), factor, rules.min_batch)
        plan = plan.then(plan.config.with_batch(size))
        # An evaluation batch that was set for a large GPU shrinks in step.
        if sizes := plan.config.eval_batch_sizes():
            smaller = _scaled(sizes, factor, max(rules.min_batch, size))
            plan = plan.then(plan.config.with_eval_batch(smaller))
    switches = ["checkpointing"] * rules.checkpointing + ["precision"] * rules.mixed_precision
    asked = [lever for lever in ("chunked-loss", *OPT_IN) if lever in levers.allowed]
    for lever in asked + switches:
        plan = pulled(plan, lever, target.capability, levers)

    def may_cut(lever: str) -> bool:
        # Elsewhere a blind cut could wreck a run.
        by_default = plan.config.cuts_by_rule and target.may_cut
        return lever in levers.allowed or (by_default and levers.permit(lever))

    if rules.max_seq_len and may_cut("seq-len"):
        plan = plan.then(plan.config.with_seq_len(rules.max_seq_len))
    if rules.max_layers and may_cut("layers"):
        plan = plan.then(plan.config.with_layers(rules.max_layers))
    return plan


def _scaled(sizes: Sequence[int], factor: float, floor: int) -> int:
    """The largest size within `factor` of the present one, or else the nearest above the floor."""
    floor = min(floor, sizes[-1])
    wanted = max(int(sizes[-1] * factor), floor)
    below = bisect_right(sizes, wanted) - 1
    return sizes[below] if below >= 0 and sizes[below] >= floor else sizes[below + 1]

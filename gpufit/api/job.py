"""Plan for one config: by traces where it has them, and by rules where not."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gpufit.api.advice import advice_when_nothing_fits, what_to_allow
from gpufit.api.assessor import Assessor
from gpufit.config.dialect import Dialect
from gpufit.config.step import BATCH_NORM_REASON
from gpufit.core.errors import EstimateError
from gpufit.core.run import Run
from gpufit.estimation.tracer import UntraceableError
from gpufit.planning.plan import Levers, Plan, repaired
from gpufit.planning.planner import Planner
from gpufit.planning.rules import by_rules

_BY_RULES = (
    "Rules of thumb chose these changes, so try a few steps before a long run. On a machine "
    "with no record of the copy, optimizing it would apply them again."
)
_CANNOT_GROW = "--grow did nothing, since an unverified estimate cannot show that there is room."


@dataclass(frozen=True)
class Outcome:
    plan: Plan | None
    remarks: list[str] = field(default_factory=list)  # warnings, or advice where there is no plan
    run: Run | None = None  # one that stands for the plan better than its config's own


@dataclass(frozen=True)
class Job:
    assessor: Assessor
    levers: Levers
    is_output: bool  # a record shows that gpufit wrote this config for this target
    grow: bool

    def by_rules(self, config: Dialect, batch_factor: float | None) -> Outcome:
        start = self.start(config)
        if self.grow:
            return Outcome(start, [_CANNOT_GROW, "Without --grow, rules of thumb would shrink it."])
        if self.is_output:
            return Outcome(start, ["gpufit made this file for this target, so it stays as it is."])
        plan = by_rules(start, self.assessor.target, self.levers, batch_factor)
        remarks = [_BY_RULES if plan.steps else "The rules of thumb found nothing to change."]
        longest = self.assessor.target.rules.max_seq_len
        if longest and plan.config.with_seq_len(longest) and self.levers.permit("seq-len"):
            remarks.append(f"--allow seq-len would also cut samples to {longest} tokens.")
        if savings := plan.config.left_to_code():
            remarks.append(f"With no key for them, switch on in your code: {', '.join(savings)}.")
        return Outcome(plan, remarks)

    def by_traces(self, config: Dialect) -> Outcome:
        assessor, start = self.assessor, self.start(config)
        doubts = assessor.describe(start.config)[1].doubts
        planner = Planner(
            self._fits,
            assessor.target,
            self.levers,
            may_cut=assessor.target.may_cut and not doubts,
            batch_matters=self.batch_matters(start.config),
        )
        if plan := planner.plan(start):
            is_cut = any(step.affects == "experiment" for step in plan.steps)
            savings = ", ".join(plan.config.left_to_code() if is_cut else [])
            remark = f"These would spare the experiment, if your code had them: {savings}."
            plan, remarks = self.grown(plan, planner, doubts)
            return Outcome(plan, [remark] * bool(savings) + remarks)
        if not doubts:
            return Outcome(None, advice_when_nothing_fits(planner, assessor, start))
        # A trace in doubt cannot prove that nothing fits, so do all that was asked or is harmless.
        remark = "By the trace even the leanest settings are too big, so this may well not fit."
        return Outcome(planner.leanest_harmless(start), [remark, *what_to_allow(planner, start)])

    def grown(self, plan: Plan, planner: Planner, doubts: list[str]) -> tuple[Plan, list[str]]:
        """With the room that is left put to use, if that was asked for; and remarks."""
        if not self.grow or doubts:
            return plan, [_CANNOT_GROW] * self.grow
        grown, config = planner.grown(plan), plan.config
        if config.accumulation > 1 and (config.batch_matters or planner.batch_matters):
            return grown, ["--grow leaves the batch alone, since here its size affects the result."]
        if config.accumulation == 1 and not config.checkpointing and not plan.steps:
            return grown, ["--grow found no accumulation or checkpointing to give up."]
        return grown, []

    def start(self, config: Dialect) -> Plan:
        """On one GPU, and with nothing that this GPU cannot run."""
        hints = config.source.hints
        facts = dict(hints.facts)
        world_size = facts.pop("world_size", 1)
        plan = Plan(type(config)(replace(config.source, hints=replace(hints, facts=facts))))
        if world_size > 1 and not self.is_output and self.levers.permit("batch"):
            plan = plan.then(plan.config.on_one_gpu(world_size))
        return repaired(plan, self.assessor.target.capability, self.levers)

    def batch_matters(self, config: Dialect) -> str | None:
        try:
            batch_norm = self.assessor.footprint(config).batch_norm
        except EstimateError:
            return None
        return BATCH_NORM_REASON if batch_norm else None

    def _fits(self, config: Dialect) -> bool:
        try:
            return self.assessor.footprint(config).fits(self.assessor.target.budget_bytes)
        except UntraceableError:  # a model without checkpointing, say: not a plan to offer
            return False

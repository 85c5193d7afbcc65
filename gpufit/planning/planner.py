"""The search for the least harmful plan that fits."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpufit.config.dialect import Dialect
from gpufit.devices.target import Target
from gpufit.planning.plan import OPT_IN, Levers, Plan, pulled

# Lengths that keep tensor cores and attention tiles full.
LENGTH_STEP = 64


@dataclass(frozen=True)
class Planner:
    fits: Callable[[Dialect], bool]
    target: Target
    levers: Levers
    may_cut: bool
    batch_matters: str | None = None  # what the trace showed, beyond what the file does
    # Finds the largest of some batch sizes that fits, given each one's config. Else, bisection.
    find_batch: Callable[[Sequence[int], Callable[[int], Dialect]], int | None] | None = None

    def plan(self, start: Plan) -> Plan | None:
        """Use the first tier that is enough."""
        if self.fits(start.config):
            return start
        options = self._choices(start, OPT_IN)
        for option in options:
            # A look at the leanest plan saves many traces, but would only add to the trials.
            if (self.find_batch or self._lean_fits(option)) and (tuned := self._tune(option)):
                return tuned
        # Short of a cut, the opt-in levers were not enough. With one, all are worth having.
        return self._cut(options[-1])

    def grown(self, plan: Plan) -> Plan:
        """A plan that fits, made faster: no checkpointing if possible, then the largest batch."""
        if self.levers.permit("checkpointing"):
            quicker = plan.then(plan.config.without_checkpointing())
            plan = quicker if self.fits(quicker.config) else plan
        size = self._largest_of(self._larger_batches(plan), lambda n: self._with_batch(plan, n))
        return self._with_batch(plan, size) if size else plan

    def _larger_batches(self, plan: Plan) -> list[int]:
        """Those that leave the experiment as it is."""
        config, own = plan.config, plan.config.micro_batch
        is_exact = own * config.accumulation * config.world_size == config.global_batch
        if not (self.levers.permit("batch") and is_exact):
            return []
        sizes = config.all_batch_sizes()
        steps = {
            n: config.with_batch(n, self.batch_matters) for n in sizes[bisect_right(sizes, own) :]
        }
        return [size for size, step in steps.items() if step and step.affects == "speed"]

    def could_fit(self, start: Plan) -> bool:
        """Whether there is a plan at all, without looking for the best."""
        return self._lean_fits(self.smallest(start))

    def leanest(self, plan: Plan) -> list[Plan]:
        """The plans that could need least in tier 1: several, since some levers can cost memory."""
        sure = ["checkpointing"] + ["chunked-loss"] * (not plan.config.chunked_loss_can_cost)
        switched = self._choices(self._pulled(plan, *sure), ["chunked-loss", "precision"])
        return [
            self._with_least_eval(self._with_batch(option, self._batch_sizes(option)[0]))
            for option in reversed(switched)
        ]

    def leanest_harmless(self, start: Plan) -> Plan:
        plan = self._pulled(start, *OPT_IN)
        for step in self.leanest(plan)[0].steps[len(plan.steps) :]:
            plan = plan.then(step if step.affects != "experiment" else None)
        return plan

    def smallest(self, start: Plan) -> Plan:
        """With all that is permitted beyond tier 1, down to the profile's floors."""
        plan, rules = self._pulled(start, *OPT_IN), self.target.rules
        return self._shallower(self._shorter(plan, rules.seq_len_floor), rules.layers_floor)

    def _pulled(self, plan: Plan, *levers: str) -> Plan:
        for lever in levers:
            plan = pulled(plan, lever, self.target.capability, self.levers)
        return plan

    def _choices(self, plan: Plan, levers: Sequence[str]) -> list[Plan]:
        """The plan with each choice of these levers, the later levers as late as possible."""
        options = [plan]
        for lever in levers:
            options += [new for old in options if (new := self._pulled(old, lever)) is not old]
        return options

    # Tier 1

    def _tune(self, plan: Plan) -> Plan | None:
        """The largest micro-batch, by the fewest switches that permit it."""
        options = self._choices(plan, ["precision", "chunked-loss", "checkpointing"])
        quick = [o for o in options if o.config.checkpointing == plan.config.checkpointing]
        # A batch that changes the experiment is worth the slower steps. Otherwise speed wins.
        groups = [options] if self._batch_is_precious(plan) else [quick, options[len(quick) :]]
        for group in groups:
            best: Plan | None = None
            for option in group:
                above = best.config.micro_batch if best else 0
                best = self._largest_batch(option, above) or best
            if best:
                return self._largest_eval_batch(best)
        return None

    def _batch_is_precious(self, plan: Plan) -> bool:
        step = plan.config.with_batch(self._batch_sizes(plan)[0], self.batch_matters)
        return step is not None and step.affects == "experiment"

    def _batch_sizes(self, plan: Plan) -> Sequence[int]:
        config = plan.config
        return config.batch_sizes() if self.levers.permit("batch") else [config.micro_batch]

    def _with_batch(self, plan: Plan, size: int) -> Plan:
        return plan.then(plan.config.with_batch(size, self.batch_matters))

    def _largest_batch(self, plan: Plan, above: int) -> Plan | None:
        sizes = self._batch_sizes(plan)
        size = self._largest_of(
            sizes[bisect_right(sizes, above) :],
            lambda size: self._with_least_eval(self._with_batch(plan, size)),
        )
        return self._with_batch(plan, size) if size else None

    def _largest_of(self, sizes: Sequence[int], plan_at: Callable[[int], Plan]) -> int | None:
        if self.find_batch and sizes:
            return self.find_batch(sizes, lambda size: plan_at(size).config)
        return _largest(sizes, lambda size: self.fits(plan_at(size).config))

    def _eval_sizes(self, plan: Plan) -> Sequence[int]:
        return plan.config.eval_batch_sizes() if self.levers.permit("batch") else []

    def _with_eval(self, plan: Plan, size: int | None) -> Plan:
        return plan.then(plan.config.with_eval_batch(size)) if size else plan

    def _with_least_eval(self, plan: Plan) -> Plan:
        """So that evaluation does not hold training back. It gets what room there is later."""
        return self._with_eval(plan, min(self._eval_sizes(plan), default=None))

    def _largest_eval_batch(self, plan: Plan) -> Plan:
        def works(size: int) -> bool:
            return self.fits(self._with_eval(plan, size).config)

        sizes = self._eval_sizes(plan)
        return self._with_eval(plan, _largest(sizes[1:], works) or min(sizes, default=None))

    # Tier 3

    def _cut(self, plan: Plan) -> Plan | None:
        """The longest sequence that fits; failing that the most layers, and then the longest."""
        rules = self.target.rules
        shortest = self._shorter(plan, rules.seq_len_floor)
        if not self._lean_fits(shortest):
            depth = _largest(
                range(rules.layers_floor, plan.config.layers or 0) if self._cuts("layers") else [],
                lambda depth: self._lean_fits(self._shallower(shortest, depth)),
            )
            if not depth:
                return None
            plan = self._shallower(plan, depth)
        full = plan.config.seq_len or 0
        lengths = [*range(rules.seq_len_floor, full, LENGTH_STEP), full]
        length = _largest(lengths, lambda length: self._lean_fits(self._shorter(plan, length)))
        return self._tune(self._shorter(plan, length or full))

    def _cuts(self, lever: str) -> bool:
        return self.may_cut and self.levers.permit(lever)

    def _shorter(self, plan: Plan, length: int) -> Plan:
        return plan.then(plan.config.with_seq_len(length)) if self._cuts("seq-len") else plan

    def _shallower(self, plan: Plan, depth: int) -> Plan:
        return plan.then(plan.config.with_layers(depth)) if self._cuts("layers") else plan

    def _lean_fits(self, plan: Plan) -> bool:
        return any(self.fits(option.config) for option in self.leanest(plan))


def _largest(ascending: Sequence[int], works: Callable[[int], bool]) -> int | None:
    """The largest value that works, by bisection.

    The top is tried first: a file's own batch, which needs no accumulation, can fit where a
    smaller one does not.
    """
    if ascending and works(ascending[-1]):
        return ascending[-1]
    failing = bisect_left(ascending[:-1], True, key=lambda value: not works(value))
    return ascending[failing - 1] if failing else None

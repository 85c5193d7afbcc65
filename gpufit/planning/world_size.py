"""Move a recipe for several GPUs onto one, once in a file's life."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpufit.core.history import History
from gpufit.dialects.dialect import Setup
from gpufit.dialects.programs import starts_several
from gpufit.planning.levers import batch
from gpufit.planning.plan import Plan


@dataclass(frozen=True)
class MoveToOneGpu:
    given: int  # by --set world_size or the launcher, or else 1
    done_before: int | None  # the GPUs whose work the file does already. None: no record can say
    is_permitted: bool
    gpus: int  # that the plan is for. With several, there is no move
    is_by_launcher: bool  # the number comes from the command, and not from the option

    @classmethod
    def of(cls, setup: Setup, history: History, is_permitted: bool, gpus: int = 1) -> MoveToOneGpu:
        given, done_before = setup.config.hints.facts.get("world_size", 1), history.world_size
        if starts_several(setup.config):
            done_before = 1
        # An edited file with another effective batch may well be the original, checked out again.
        if (
            history.global_batch
            and history.global_batch != _on_gpus(setup, None).settings.global_batch
        ):
            done_before = 1
        launch = setup.config.program.launch
        is_permitted = is_permitted and launch.per_model == 1
        return cls(given, done_before, is_permitted, gpus, given == launch.replicas)

    @property
    def happens(self) -> bool:
        return self.given > 1 and self.done_before == 1 and self.is_permitted and self.gpus == 1

    @property
    def done_after(self) -> int | None:
        return self.given if self.happens else self.done_before

    def plan(self, setup: Setup) -> Plan:
        """Returns a plan that makes the move, whose Setup is no longer read by the option."""
        plan = Plan(_on_gpus(setup, self.gpus if self.gpus > 1 else None))
        if not self.happens:
            return plan
        plan = plan.then(batch.to_one_gpu(plan.setup, self.given))
        return replace(plan, setup=_on_gpus(plan.setup, 1))

    def warnings(self) -> list[str]:
        if self.happens and self.is_by_launcher:
            return [
                f"The command starts {self.given} processes, and this plan is for one GPU. To keep "
                f"them, pass --num-gpus {self.given}."
            ]
        if self.given in (1, self.gpus) or self.happens:
            return []
        if self.is_by_launcher:
            return ["The command still starts several processes, and each needs a GPU."]
        if self.gpus > 1:
            why = f"this plan is for {self.gpus} GPUs"
        elif self.done_before == 1:
            why = "--keep batch forbids more accumulation"
        elif self.done_before is None:
            why = "this file comes from gpufit, which may have applied it. Name the original"
        else:
            why = f"gpufit has already moved this file from {self.done_before} GPUs to one"
        return [f"--set world_size is not applied: {why}."]


def _on_gpus(setup: Setup, count: int | None) -> Setup:
    """Returns the Setup as read for so many GPUs, or for as many as the file itself shows."""
    hints = setup.config.hints
    facts = {name: value for name, value in hints.facts.items() if name != "world_size"}
    if count:
        facts["world_size"] = count
    return Setup(replace(setup.config, hints=replace(hints, facts=facts)), setup.dialect)

"""A plan, and the levers that it may pull."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gpufit.config.dialect import Capability, Dialect
from gpufit.config.hints import check_name
from gpufit.config.step import Step
from gpufit.core.errors import GpufitError

HARMLESS = ("batch", "precision", "checkpointing", "chunked-loss")
OPT_IN = ("optimizer", "lora", "quantize")
CUTS = ("seq-len", "layers")
LEVERS = HARMLESS + OPT_IN + CUTS


@dataclass(frozen=True)
class Levers:
    """The user's --keep and --allow."""

    kept: frozenset[str] = frozenset()
    allowed: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, keep: Iterable[str], allow: Iterable[str]) -> Levers:
        kept, allowed = _names(keep, "--keep"), _names(allow, "--allow")
        if both := kept & allowed:
            raise GpufitError(f"{min(both)} is both kept and allowed", "Choose one of the two.")
        return cls(kept, allowed)

    def over(self, standing: Levers) -> Levers:
        """These choices, and those of the standing ones that they do not contradict."""
        return Levers(
            self.kept | (standing.kept - self.allowed),
            self.allowed | (standing.allowed - self.kept),
        )

    def permit(self, lever: str) -> bool:
        return lever in self.allowed if lever in OPT_IN else lever not in self.kept


def _names(given: Iterable[str], option: str) -> frozenset[str]:
    texts = [given] if isinstance(given, str) else given
    names = [name.strip().replace("_", "-") for text in texts for name in text.split(",")]
    for name in names:
        check_name(name, LEVERS, option)
    return frozenset(names)


@dataclass(frozen=True)
class Plan:
    """Steps, and the config that they lead to."""

    config: Dialect
    steps: tuple[Step, ...] = ()

    def then(self, step: Step | None) -> Plan:
        if step is None:
            return self
        return Plan(self.config.edited(step.edits), (*self.steps, step))


def repaired(plan: Plan, capability: Capability, levers: Levers) -> Plan:
    """The start of every plan: a config that the GPU can run at all."""
    for step in plan.config.repairs(capability):
        if step.lever not in levers.kept:
            plan = plan.then(step)
    return plan


def pulled(plan: Plan, lever: str, capability: Capability, levers: Levers) -> Plan:
    """With one of the levers that are simply on or off pulled, if it may be and can be."""
    config = plan.config
    pulls: dict[str, Callable[[], Step | None]] = {
        "precision": lambda: config.with_precision(capability),
        "checkpointing": config.with_checkpointing,
        "chunked-loss": config.with_chunked_loss,
        "optimizer": config.with_optimizer,
        "lora": config.with_lora,
        "quantize": config.with_quantize,
    }
    step = pulls[lever]() if levers.permit(lever) else None
    usable = step and step.edits and (lever in levers.allowed or not step.opt_in)
    return plan.then(step) if usable else plan

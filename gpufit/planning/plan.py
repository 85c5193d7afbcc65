"""A plan, and the levers that it may pull."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gpufit.dialects.base import Capability, Dialect
from gpufit.dialects.hints import check_name
from gpufit.dialects.reading import Step
from gpufit.errors import GpufitError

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


def repaired(config: Dialect, capability: Capability, levers: Levers) -> Plan:
    """The start of every plan: a config that the GPU can run at all."""
    plan = Plan(config)
    for step in config.repairs(capability):
        if step.lever not in levers.kept:
            plan = plan.then(step)
    return plan

"""What to tell the user when no plan fits."""

from __future__ import annotations

from dataclasses import replace

from gpufit.api.assessor import Assessor
from gpufit.core.units import to_mib
from gpufit.devices import smallest_profile
from gpufit.estimation.footprint import Footprint
from gpufit.estimation.tracer import UntraceableError
from gpufit.planning.plan import Plan
from gpufit.planning.planner import Planner

_MILDEST_FIRST = (
    ["chunked-loss"],
    ["optimizer"],
    ["lora"],
    ["quantize"],
    ["lora", "quantize"],
    ["chunked-loss", "optimizer", "lora", "quantize"],
)


def advice_when_nothing_fits(planner: Planner, assessor: Assessor, start: Plan) -> list[str]:
    least = _least(planner, assessor, planner.smallest(start))
    parts = sorted(least.breakdown().items(), key=lambda part: -part[1])[:3]
    advice = [
        f"The leanest plan needs {to_mib(least.required_bytes):,} MiB. Its largest parts: "
        + ", ".join(f"{name} {to_mib(size):,}" for name, size in parts)
        + "."
    ]
    levers = planner.levers
    for lever in sorted(levers.kept):
        if replace(planner, levers=replace(levers, kept=levers.kept - {lever})).could_fit(start):
            advice.append(f"It would fit without --keep {lever}.")
    advice += what_to_allow(planner, start)
    if not planner.may_cut and replace(planner, may_cut=True).could_fit(start):
        advice.append(
            "Shorter samples or fewer layers would fit, but this budget is no ground for such "
            "a cut. Name the real one with --gpu or --target-vram."
        )
    uncut = _least(planner, assessor, start)
    needs_ampere = start.config.repairs((7, 5))
    gpu = smallest_profile(
        uncut.required_bytes - uncut.context_bytes, (8, 0) if needs_ampere else (0, 0)
    )
    advice.append(
        f"The smallest known GPU that would do without a cut is the {gpu.label} (--gpu {gpu.name})."
        if gpu
        else "No single known GPU is large enough."
    )
    return advice


def what_to_allow(planner: Planner, start: Plan) -> list[str]:
    """The mildest levers that would be enough: without a cut if any are, and else with one."""
    levers = planner.levers

    def allowing(extra: list[str]) -> Planner:
        return replace(planner, levers=replace(levers, allowed=levers.allowed | set(extra)))

    def suffices(extra: list[str], may_cut: bool) -> bool:
        return replace(allowing(extra), may_cut=may_cut).could_fit(start)

    choices = [
        [lever for lever in choice if lever not in levers.allowed | levers.kept]
        for choice in _MILDEST_FIRST
    ]
    if not suffices(choices[-1], planner.may_cut):
        return ["Even with every --allow that this kind of file takes, it would not fit."]
    needs_cut = not suffices(choices[-1], may_cut=False)
    mildest = next(extra for extra in choices if suffices(extra, needs_cut))
    freer = allowing(mildest)
    used = {step.lever for step in freer.leanest(freer.smallest(start))[0].steps}
    mildest = [lever for lever in mildest if lever in used] or mildest
    return [f"It would fit with --allow {','.join(mildest)}{', and shorter samples' * needs_cut}."]


def _least(planner: Planner, assessor: Assessor, plan: Plan) -> Footprint:
    footprints = [assessor.footprint(option.config) for option in planner.leanest(plan)]
    try:
        return min(footprints, key=lambda footprint: footprint.allocated_bytes)
    except UntraceableError:
        return assessor.footprint(plan.config)

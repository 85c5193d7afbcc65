"""What an out-of-memory message shows: the memory that the run can have, and why it failed."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gpufit.core.errors import GpufitError
from gpufit.devices.data import context_mib_for, shipped
from gpufit.devices.oom_message import OomLog, OomMessage

# Three figures that are each printed to a hundredth of a GiB may be off by this much together.
_ROUNDING_MIB = 16
# The largest CUDA context in the sources of profiles/defaults.yaml, which is with eager loading.
_LARGEST_CONTEXT_MIB = 1440
# Less than this share of the GPU is not named as a cause: the run would soon fail again with it.
_LARGE_SHARE = 0.05
_SMALLEST_CAUSE_MIB = 256


@dataclass(frozen=True)
class Diagnosis:
    capacity_mib: int
    budget_mib: int
    context_mib: int  # all that the run's process holds outside PyTorch's allocator
    on_windows: bool
    assumptions: list[str]
    findings: list[str]


@dataclass(frozen=True)
class _Shares:
    """Who held the GPU, in MiB."""

    message: OomMessage
    context: float
    others: float
    is_inferred: bool  # the message does not give the size of the run's process

    @property
    def available(self) -> float:
        return self.message.capacity - self.others

    @property
    def budget(self) -> float:
        return min(self.available, (self.message.allowed or math.inf) + self.context)


def diagnose(log: OomLog) -> Diagnosis:
    """The diagnosis of the message that leaves the least memory, and among equals of the last."""
    shares = min(map(_shares, reversed(log.messages)), key=lambda shares: shares.budget)
    capacity = round(shares.message.capacity)
    if shares.budget < shares.context + _SMALLEST_CAUSE_MIB:
        raise GpufitError(
            f"the run could have only {_mib(shares.budget)} of the GPU's {_mib(capacity)}, "
            "too little to train anything",
            "Stop the other processes that nvidia-smi lists, or lift the limit on this one. To "
            f"plan for the whole GPU, give --gpu or --target-vram {capacity} in place of --error.",
        )
    assumptions = [_budget_source(shares)]
    if len(log.messages) > 1:
        assumptions.append(
            f"of the log's {len(log.messages):,} different out-of-memory messages, "
            "the one that leaves the least memory is used"
        )
    findings = _causes(shares, log.on_windows)
    if shares.context > _LARGEST_CONTEXT_MIB:
        findings.append(
            f"the run held {_mib(shares.context)} outside PyTorch, and as much is set aside. "
            "Look for another library on the GPU, such as TensorFlow, JAX or NCCL"
        )
    budget, context = int(shares.budget), round(shares.context)
    return Diagnosis(capacity, budget, context, log.on_windows, assumptions, findings)


def _shares(message: OomMessage) -> _Shares:
    context = context_mib_for(round(message.capacity))
    if message.reserved > message.capacity:  # it spilled into RAM, so the rest says nothing
        return _Shares(message, context, shipped("defaults")["desktop_reserve_mib"], True)
    held = _own_process(message)
    used = message.capacity - message.free
    # By subtraction, since torch lists neither the desktop nor the processes of other containers.
    if held is None:
        return _Shares(message, context, max(used - message.reserved - context, 0), True)
    listed = sum(message.processes) - (0 if message.this_process else held)
    others = max(used - held, min(listed, used - message.reserved), 0)
    return _Shares(message, max(context, held - message.reserved), others, False)


def _own_process(message: OomMessage) -> float | None:
    """The size of the run's process.

    In a container the driver knows it by another number, so torch lists it like a neighbour. It is
    then taken to be the smallest process that is large enough to hold what PyTorch reserved.
    """
    sizes = [message.this_process] if message.this_process else message.processes
    return min((size for size in sizes if size >= message.reserved - _ROUNDING_MIB), default=None)


def _budget_source(shares: _Shares) -> str:
    message = shares.message
    if shares.budget < shares.available:
        return (
            f"the budget is the {_mib(message.allowed or 0)} that PyTorch was allowed, "
            "and the CUDA context"
        )
    whole = f"the budget is the {_mib(message.capacity)} of the GPU in the error message"
    if message.reserved > message.capacity:
        return f"{whole}, less {_mib(shares.others)} for a desktop, as the run spilled into RAM"
    if shares.others <= _ROUNDING_MIB:
        return f"{whole}, which the run had to itself"
    if shares.is_inferred:
        return (
            f"{whole}, less {_mib(shares.others)} that neither PyTorch nor a usual CUDA context "
            "accounts for. The message does not say who held them"
        )
    return f"{whole}, less the {_mib(shares.others)} that other processes and the driver held"


def _causes(shares: _Shares, on_windows: bool) -> list[str]:
    message = shares.message
    shows, asked = "the error message shows", f"it asked for {_mib(message.requested)} more"
    under_limit = (message.allowed or math.inf) - message.reserved
    missing = message.requested - min(message.free, under_limit)
    if missing < -_SMALLEST_CAUSE_MIB:
        return [
            f"{shows} that {_mib(message.requested)} were refused while {_mib(message.free)} were "
            "free. Another process may have just ended, or the driver may give less than it "
            "reports, as under WSL. If it happens again, give a lower --target-vram"
        ]
    large = max(missing, _LARGE_SHARE * message.capacity, _SMALLEST_CAUSE_MIB)
    causes = []
    if under_limit < min(message.free, message.requested):
        causes.append(
            f"{shows} a limit: the run was allowed {_mib(message.allowed or 0)}, and {asked} with "
            f"{_mib(message.reserved)} in use. Raise its per_process_memory_fraction to use more"
        )
    elif _has_neighbour(shares, large):
        held = "seem to have held about" if shares.is_inferred else "held"
        causes.append(
            f"{shows} a neighbour: other processes {held} {_mib(shares.others)} of the GPU. "
            "The run may fit unchanged without them; nvidia-smi lists them"
        )
    if (unused := message.reserved - message.allocated) >= large:
        causes.append(
            f"{shows} fragmentation: PyTorch had {_mib(unused)} reserved but unused, and no piece "
            f"of it could hold {_mib(message.requested)}. Before you change the config, try "
            f"the environment variable {_allocator_setting(message, on_windows)}"
        )
    return causes or [
        f"{shows} that the run itself needs too much: {asked}, "
        f"with {_mib(message.allocated)} allocated and {_mib(message.free)} free"
    ]


def _has_neighbour(shares: _Shares, large: float) -> bool:
    if shares.message.reserved > shares.message.capacity:
        return False
    may_be_context = shares.is_inferred and shares.others + shares.context <= _LARGEST_CONTEXT_MIB
    return shares.others >= large and not may_be_context


def _allocator_setting(message: OomMessage, on_windows: bool) -> str:
    # Expandable segments came with torch 2.1, and its Windows builds lack them.
    can_expand = message.wording == "since 2.1" and not on_windows
    setting = "expandable_segments:True" if can_expand else "max_split_size_mb:128"
    return f"{message.variable}={setting}"


def _mib(size: float) -> str:
    return f"{size:,.0f} MiB"

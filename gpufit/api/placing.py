"""The device that trials run on, and the budget there."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from gpufit.devices import Target, resolve_target
from gpufit.devices.live import pick_card
from gpufit.devices.sizes import parse_vram_mib
from gpufit.errors import EstimateError, GpufitError
from gpufit.units import MIB


def gpu_index(device: int | str | None) -> int | None:
    if device == "cpu":
        raise GpufitError("--device cpu is for trials", "Add --search, or name a GPU with --gpu.")
    if device is not None and not str(device).isdecimal():
        raise GpufitError(f'--device is "{device}"', "Give a number from `gpufit gpus`, or cpu.")
    return None if device is None else int(device)


def place_trials(
    target_vram: int | str | None,
    gpu: str | Path | None,
    device: int | str | None,
    memory_fraction: float | None,
) -> tuple[Target, str | None]:
    """The target, and what to put in CUDA_VISIBLE_DEVICES: None for the CPU."""
    if device == "cpu":
        return _on_cpu(target_vram, gpu, memory_fraction), None
    index = gpu_index(device)
    card, _ = pick_card(index)
    if card is None:
        raise NoGpuError(
            "there is no GPU here to measure on",
            "Measure the CPU with --device cpu, or plan by traces with `gpufit optimize --gpu`.",
        )
    # A large GPU may stand in for the memory of the one that is named.
    target = resolve_target(
        target_vram=target_vram,
        gpu=gpu,
        device=None if gpu else index,
        memory_fraction=memory_fraction,
    )
    if target.budget_bytes > card.free_mib * MIB:  # on Windows, trials would spill and crawl
        raise EstimateError(
            f"the budget is {target.budget_bytes // MIB:,} MiB, but {card.free_mib:,} MiB are free",
            "Close other programs, or measure against a lower --target-vram.",
        )
    return target, next(iter(card.ids), str(card.index))


class NoGpuError(EstimateError):
    pass


def _on_cpu(
    target_vram: int | str | None, gpu: str | Path | None, fraction: float | None
) -> Target:
    if gpu not in (None, "cpu"):
        raise GpufitError(
            "a trial on the CPU says nothing about a GPU",
            "Drop --gpu and give the cap with --target-vram, or drop --device cpu.",
        )
    target = resolve_target(gpu="cpu", memory_fraction=fraction)
    budget = target.budget_bytes
    if target_vram is not None:
        budget = parse_vram_mib(target_vram, least_mib=1) * MIB
    return replace(
        target,
        label="the CPU",
        budget_bytes=budget,
        context_bytes=0,
        may_cut=target_vram is not None,
        assumptions=(),
        warnings=(),
    )

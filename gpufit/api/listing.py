"""gpufit.gpus and gpufit.known_gpus"""

from __future__ import annotations

from gpufit.devices import Gpu, Profile, known_profiles, live_gpus


def gpus() -> list[Gpu]:
    """The GPUs that NVML sees."""
    return live_gpus()[0]


def known_gpus() -> list[Profile]:
    """The GPUs that `gpu=` and --gpu know by name."""
    return known_profiles()

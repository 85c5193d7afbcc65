"""Make a training config fit the GPU you have.

The names below, and `gpufit.inputs`, are the public API. Every other module is private.
"""

from gpufit.api.applying import apply, restore
from gpufit.api.estimating import estimate
from gpufit.api.inspecting import inspect
from gpufit.api.listing import gpus, known_gpus
from gpufit.api.optimizing import optimize
from gpufit.api.results import (
    Change,
    Estimate,
    Inspection,
    Memory,
    Optimization,
    SearchResult,
    Setting,
    Timing,
    Trial,
)
from gpufit.api.searching import search
from gpufit.devices import Gpu, Profile
from gpufit.errors import EstimateError, GpufitError
from gpufit.storage import Applied, Restored
from gpufit.trials.buckets import Bucket
from gpufit.trials.options import SearchOptions
from gpufit.workload import Workload

__all__ = [
    "Applied",
    "Bucket",
    "Change",
    "Estimate",
    "EstimateError",
    "Gpu",
    "GpufitError",
    "Inspection",
    "Memory",
    "Optimization",
    "Profile",
    "Restored",
    "SearchOptions",
    "SearchResult",
    "Setting",
    "Timing",
    "Trial",
    "Workload",
    "apply",
    "estimate",
    "gpus",
    "inspect",
    "known_gpus",
    "optimize",
    "restore",
    "search",
]

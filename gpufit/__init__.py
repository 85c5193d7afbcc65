"""Make a training config fit the GPU you have.

The names below are the public API. Every module inside the package is private.
"""

from gpufit.api.applying import apply, restore
from gpufit.api.estimating import estimate
from gpufit.api.inspecting import inspect
from gpufit.api.listing import gpus, known_gpus
from gpufit.api.optimizing import optimize
from gpufit.api.results import Change, Estimate, Inspection, Memory, Optimization, Setting
from gpufit.devices import Gpu, Profile
from gpufit.errors import EstimateError, GpufitError
from gpufit.storage import Applied, Restored
from gpufit.workload import Workload

__all__ = [
    "Applied",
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
    "Setting",
    "Workload",
    "apply",
    "estimate",
    "gpus",
    "inspect",
    "known_gpus",
    "optimize",
    "restore",
]

"""Writing the optimized copy, putting it in place, and undoing that."""

from gpufit.output.storage.applying import Applied, apply
from gpufit.output.storage.choosing import LocalGpu
from gpufit.output.storage.copies import changed_for, save_copy, was_optimized
from gpufit.output.storage.restoring import Restored, restore

__all__ = [
    "Applied",
    "LocalGpu",
    "Restored",
    "apply",
    "changed_for",
    "restore",
    "save_copy",
    "was_optimized",
]

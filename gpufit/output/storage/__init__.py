"""Write the optimized copy, put it in place of the config, and undo that."""

from gpufit.output.storage.apply import Applied, apply
from gpufit.output.storage.copies import changed_for, save_copy, was_optimized
from gpufit.output.storage.restore import Restored, restore
from gpufit.output.storage.selection import LocalGpu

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

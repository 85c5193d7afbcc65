"""Write the optimized copy, put it in place of the config, and undo that."""

from gpufit.output.storage.apply import Applied, apply
from gpufit.output.storage.copies import history_of, save_copy
from gpufit.output.storage.restore import Restored, restore
from gpufit.output.storage.selection import LocalGpu

__all__ = [
    "Applied",
    "LocalGpu",
    "Restored",
    "apply",
    "history_of",
    "restore",
    "save_copy",
]

"""Writing the optimized copy, putting it in place, and undoing that."""

from gpufit.storage.applying import Applied, apply
from gpufit.storage.copies import save_copy, was_optimized
from gpufit.storage.restoring import Restored, restore

__all__ = ["Applied", "Restored", "apply", "restore", "save_copy", "was_optimized"]

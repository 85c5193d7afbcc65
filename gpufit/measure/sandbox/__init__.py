"""Run a command so that nothing it writes lasts, and it reaches neither the network nor a GPU.

This guards against what training programs ordinarily do. It does not hold a hostile one.
"""

from gpufit.measure.sandbox.sandbox import Sandbox

__all__ = ["Sandbox"]

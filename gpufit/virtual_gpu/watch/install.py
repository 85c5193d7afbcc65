"""Connect the watcher to torch, to the device and to the end of the process."""

from __future__ import annotations

import atexit

from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.device.meter import meter
from gpufit.virtual_gpu.watch import hooks
from gpufit.virtual_gpu.watch.watcher import watcher


def install() -> None:
    hooks.install(watcher)
    watcher.loaders.install()
    meter.on_out_of_memory = watcher.ran_out_of_memory
    channel.stop = watcher.stop
    atexit.register(watcher.at_exit)

"""Pay for the program's imports once: it waits where it opens its config, and forks for each run.

Up to that moment it cannot have learnt anything from the config, so each fork goes on as a fresh
start with another text would.
"""

from __future__ import annotations

import itertools
import os
import random
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from gpufit.measure.hook.gpufit_hook.stand_ins import stand_in_name
from gpufit.measure.virtual.turns import BANNER, HOOKED, OPENED, TURN, Offer, Server
from gpufit.virtual_gpu.channel import channel

POLL_SECONDS = 0.01


def fork_at_config(folder: Path) -> None:
    (folder / HOOKED).touch()
    offer = Offer.read(folder)
    if offer and offer.configs and not (folder / OPENED).exists():
        sys.addaudithook(_ConfigWatch(folder, offer).on_event)


class _ConfigWatch:
    def __init__(self, folder: Path, offer: Offer) -> None:
        self._folder, self._offer = folder, offer
        self._suffixes = tuple(Path(config).suffix for config in offer.configs)
        self._stand_ins = tuple(map(stand_in_name, offer.configs))
        self._may_fork = offer.may_fork and _ends(offer.command)  # before the script changes argv
        self._is_watching = True

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not self._is_watching or not self._is_config(arguments[0]):
            return
        self._is_watching = False
        try:
            (self._folder / OPENED).touch(exist_ok=False)
        except OSError:  # another process has read the first text already
            return
        if self._may_fork and _can_fork():
            _serve(self._folder)

    def _is_config(self, file: Any) -> bool:
        name = "" if isinstance(file, int) else os.fsdecode(file)
        if not name.endswith(self._suffixes):
            return False
        return name.endswith(self._stand_ins) or os.path.realpath(name) in self._offer.configs


def _ends(command: list[str]) -> bool:
    """Whether this Python is the command itself, or the one that the command's launcher names."""
    script, *arguments = sys.orig_argv[-len(sys.argv) :]
    word, *rest = command[-len(sys.argv) :]
    return arguments == rest and Path(script).name == Path(word).name


def _can_fork() -> bool:
    """A fork has only the thread that made it. That of a backward pass would be missing too."""
    device = sys.modules.get("gpufit.virtual_gpu.device.meter")
    has_used_gpu = device is not None and bool(device.meter.sizes)
    return hasattr(os, "fork") and threading.active_count() == 1 and not has_used_gpu


def _serve(folder: Path) -> None:
    """Returns only in a fork."""
    if "torch" in sys.modules:
        with suppress(ImportError):
            import_module("torch._dynamo")  # or each fork's first optimizer would, for seconds
    offsets, random_state, status = _file_offsets(), random.getstate(), None
    for turn in itertools.count(1):
        Server(turn - 1, status).write(folder)
        while not _has_come(folder, turn):
            time.sleep(POLL_SECONDS)
        if turn > 1:
            with suppress(OSError):
                os.write(2, BANNER.encode())
        if not (fork := os.fork()):
            break
        status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    random.setstate(random_state)  # Python seeds it anew in a fork
    for descriptor, offset in offsets.items():  # forks share them
        os.lseek(descriptor, offset, os.SEEK_SET)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP would wait for threads that stayed behind
    channel.open(folder)


def _has_come(folder: Path, turn: int) -> bool:
    return (folder / TURN).exists() and (folder / TURN).read_text() == str(turn)


def _file_offsets() -> dict[int, int]:
    offsets = {}
    for descriptor in [int(path.name) for path in Path("/dev/fd").glob("*")]:
        with suppress(OSError):
            offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return offsets

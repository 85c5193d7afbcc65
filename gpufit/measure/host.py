"""The host's main memory and temporary disk, which a trial must not use up."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from gpufit.core.units import MIB

# A trial is stopped when only this share is left of what was available, or this much at most.
RESERVE_SHARE = 1 / 8
LARGEST_RESERVE = 4096 * MIB

MEMBERSHIPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
# By controller, the files of the limit and of the use, and the prefix of the statistics.
# Version 2 of cgroups names no controller (the kernel's admin-guide/cgroup-v2.rst).
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


class HostMemory:
    def __init__(self) -> None:
        self._reserve = min(available_bytes() * RESERVE_SHARE, LARGEST_RESERVE)

    def is_running_out(self) -> bool:
        return available_bytes() < self._reserve


class HostDisk:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reserve = min(shutil.disk_usage(folder).free * RESERVE_SHARE, LARGEST_RESERVE)

    def is_running_out(self) -> bool:
        return shutil.disk_usage(self._folder).free < self._reserve


def available_bytes() -> int:
    """Return what can still be allocated on this machine, and in this container or cluster job."""
    return min([psutil.virtual_memory().available, *_room_in_cgroups()])


def _room_in_cgroups() -> Iterator[int]:
    with suppress(OSError):
        for line in MEMBERSHIPS.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller not in _FILES:
                continue
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError, KeyError):  # not mounted, or the limit is "max"
                    yield _room_in(CGROUPS / controller / group, *_FILES[controller])


def _room_in(group: Path, limit: str, use: str, prefix: str) -> int:
    room = int((group / limit).read_text()) - int((group / use).read_text())
    statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    # Cached files count as use, but give way.
    return room + sum(int(statistics[prefix + name]) for name in ("active_file", "inactive_file"))

"""Ask the NVIDIA driver what it has. No error of the binding leaves this module."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpufit.core.errors import EstimateError
from gpufit.core.units import MIB

WITHOUT_NVML = "--gpu NAME or --target-vram SIZE works without it."

# By NVML's error codes, from nvml.h.
_CAUSES = {
    3: "the driver does not report its memory",
    4: "this user has no permission to use it",
    9: "the NVIDIA driver is installed but not loaded",
    13: "the NVIDIA driver is too old",
    15: "it has stopped responding to the driver",
    17: "the operating system blocks access to it",
    18: "the NVIDIA driver and its library are of different versions",
}
_REMEDIES = {
    9: "Reboot, or reinstall the driver.",
    13: "Update the driver.",
    18: "Reboot to finish the driver upgrade.",
}
# DGX Spark and Jetson share the machine's RAM, and NVML reports it wrongly or not at all.
_UNIFIED_MEMORY = re.compile(r"\b(GB10|nvgpu|Orin|Thor|Tegra)\b")


@dataclass(frozen=True)
class Card:
    """A GPU, or one slice of a GPU in MIG mode."""

    index: int
    name: str
    ids: tuple[str, ...]  # what CUDA_VISIBLE_DEVICES may call it, its own UUID first
    capability: str | None
    total_mib: int
    free_mib: int
    used_mib: int  # held by processes; old drivers count their own reserve in
    processes: tuple[str, ...]


@dataclass
class Scan:
    count: int = 0  # whole GPUs, the unreadable ones included
    cards: list[Card] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)  # index: why
    warnings: list[str] = field(default_factory=list)


class _UnusableError(Exception):
    """A GPU answers, but has no memory to plan with."""


def scan() -> Scan:
    """No driver gives an empty scan; a driver that does not work raises EstimateError."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return _Reader(pynvml).read_all()
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return Scan()
        remedy = _REMEDIES.get(error.value, "See what nvidia-smi says.")
        raise EstimateError(
            f"cannot query the GPU: {_cause(error)}", f"{remedy} {WITHOUT_NVML}"
        ) from None


def _cause(error: Any) -> str:
    return _CAUSES.get(error.value) or f"NVML error {error.value} ({error})"


class _Reader:
    def __init__(self, nvml: Any) -> None:
        self.nvml = nvml
        self.scan = Scan(count=nvml.nvmlDeviceGetCount())

    def read_all(self) -> Scan:
        further_slices = []
        for index in range(self.scan.count):
            try:
                first, *rest = self.read_gpu(index)
            except self.nvml.NVMLError as error:
                self.scan.unreadable[index] = f"GPU {index} cannot be read: {_cause(error)}"
            except _UnusableError as error:
                self.scan.unreadable[index] = f"GPU {index} cannot be read: {error}"
            else:
                self.scan.cards.append(first)
                further_slices += rest
        # Whole GPUs keep the numbers that nvidia-smi gives them.
        for index, card in enumerate(further_slices, self.scan.count):
            self.scan.cards.append(replace(card, index=index))
        return self.scan

    def read_gpu(self, index: int) -> list[Card]:
        nvml = self.nvml
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        version = self.ask(nvml.nvmlDeviceGetCudaComputeCapability, handle)
        capability = f"{version[0]}.{version[1]}" if version else None
        mig_mode = self.ask(nvml.nvmlDeviceGetMigMode, handle)
        if not mig_mode or mig_mode[0] != nvml.NVML_DEVICE_MIG_ENABLE:
            return [self.read_card(index, handle, capability)]

        uuid = self.ask(nvml.nvmlDeviceGetUUID, handle)
        slices: list[Card] = []
        for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            if part := self.ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot):
                card = self.read_card(index, part, capability)
                instance = self.ask(nvml.nvmlDeviceGetGpuInstanceId, part)
                compute = self.ask(nvml.nvmlDeviceGetComputeInstanceId, part)
                ids = (*card.ids, f"MIG-{uuid}/{instance}/{compute}")
                # Given the whole GPU, CUDA uses its first slice.
                slices.append(replace(card, ids=(*ids, uuid) if uuid and not slices else ids))
        if not slices:
            raise _UnusableError("it is in MIG mode and has no slice")
        return slices

    def read_card(self, index: int, handle: Any, capability: str | None) -> Card:
        name = self.ask(self.nvml.nvmlDeviceGetName, handle)
        if not name:
            name = "Unnamed GPU"
            self.scan.warnings.append(f"the driver gives no readable name for GPU {index}")
        if _UNIFIED_MEMORY.search(name):
            total, free, used = _host_memory()
            self.scan.warnings.append(
                f"GPU {index} ({name}) shares the machine's RAM; its free memory is the free RAM"
            )
        else:
            total, free, used = self.read_memory(handle)
        if total < MIB:
            raise _UnusableError("the driver reports no memory on it")
        uuid = self.ask(self.nvml.nvmlDeviceGetUUID, handle)
        return Card(
            index=index,
            name=name,
            ids=(uuid or "",),
            capability=capability,
            total_mib=total // MIB,
            free_mib=free // MIB,
            used_mib=used // MIB,
            processes=self.read_processes(handle),
        )

    def read_memory(self, handle: Any) -> tuple[int, int, int]:
        query = self.nvml.nvmlDeviceGetMemoryInfo
        try:
            memory = query(handle, version=self.nvml.nvmlMemory_v2)
        except self.nvml.NVMLError:
            memory = query(handle)
        return memory.total, memory.free, memory.used

    def read_processes(self, handle: Any) -> tuple[str, ...]:
        """Descriptions, the largest first. Windows and WSL2 do not tell the sizes."""
        nvml = self.nvml
        sizes = {
            process.pid: (process.usedGpuMemory or 0) // MIB
            for query in (
                nvml.nvmlDeviceGetGraphicsRunningProcesses,
                nvml.nvmlDeviceGetComputeRunningProcesses,
            )
            for process in self.ask(query, handle) or ()
        }
        described = []
        for pid, size_mib in sorted(sizes.items(), key=lambda item: -item[1]):
            command = self.ask(nvml.nvmlSystemGetProcessName, pid) or "a process"
            size = f", {size_mib:,} MiB" if size_mib else ""
            described.append(f"{Path(command.split(' -')[0]).name} (pid {pid}{size})")
        return tuple(described)

    def ask(self, query: Callable[..., Any], *arguments: Any) -> Any:
        """An answer that gpufit can do without, or None."""
        try:
            return query(*arguments)
        except (self.nvml.NVMLError, UnicodeDecodeError):  # some WSL2 drivers garble names
            return None


def _host_memory() -> tuple[int, int, int]:
    try:
        text = Path("/proc/meminfo").read_text(encoding="ascii")
        kib = dict(re.findall(r"(\w+):\s+(\d+) kB", text))
        total, free = int(kib["MemTotal"]) * 1024, int(kib["MemAvailable"]) * 1024
    except (OSError, KeyError):
        raise _UnusableError("it shares the machine's RAM, whose size is unknown") from None
    return total, free, total - free

import pytest

from gpufit.devices import nvml


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """What NVML reports in this process: nothing, whatever the real machine has."""
    scan = nvml.Scan()
    monkeypatch.setattr(nvml, "scan", lambda: scan)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    return scan


@pytest.fixture
def plug_in(machine):
    def add(name="NVIDIA GeForce RTX 4050 Laptop GPU", total=6141, used=0, processes=()):
        index = machine.count
        ids = (f"GPU-ab{index}0",)
        machine.cards.append(
            nvml.Card(index, name, ids, "8.9", total, total - used, used, processes)
        )
        machine.count += 1

    return add

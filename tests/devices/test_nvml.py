"""The real binding against the stand-in library, which only a new process can load."""

import ctypes
import json
import os
import subprocess
import sys

import pytest

from gpufit.core.units import MIB
from tests.fake_nvml.fixture import RTX_4050, build

T4 = "Tesla T4,15360,0,448,7,5"
MIG = "NVIDIA A100-SXM4-40GB,40960,0,519,8,0,4864"

CHILD = """
import dataclasses, json
from gpufit.devices import live_gpus, resolve_target
from gpufit.core.errors import GpufitError

def attempt(call, **options):
    try:
        return call(**options)
    except GpufitError as error:
        return {"exit": error.exit_code, "text": f"{error} {error.hint}"}

print(json.dumps({
    "listing": attempt(live_gpus),
    "default": attempt(resolve_target),
    "sized": attempt(resolve_target, target_vram=5500),
    "named": attempt(resolve_target, gpu="t4"),
    "second": attempt(resolve_target, device=1),
}, default=dataclasses.asdict))
"""


def ask(**variables):
    output = subprocess.check_output([sys.executable, "-c", CHILD], env=os.environ | variables)
    return json.loads(output)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    loader = build(tmp_path_factory.mktemp("nvml"))
    return lambda gpus, fail="", **more: ask(**loader, FAKE_NVML=gpus, FAKE_NVML_FAIL=fail, **more)


def test_the_budget_is_the_free_memory_of_the_live_gpu(driver):
    seen = driver(RTX_4050)
    gpu = {
        "index": 0,
        "name": "NVIDIA GeForce RTX 4050 Laptop GPU",
        "uuid": "GPU-fa4e0000-0000-4000-8000-000000000000",
        "total_mib": 6141,
        "free_mib": 5758,
        "capability": "8.9",
        "visible": True,
        "profile": "rtx-4050-laptop",
    }
    assert seen["listing"] == [[gpu], []]
    target = seen["default"]
    assert (target["label"], target["slug"]) == ("RTX 4050 Laptop", "rtx_4050_laptop")
    assert (target["budget_bytes"], target["capability"]) == (5758 * MIB, [8, 9])
    assert target["warnings"] == target["assumptions"] == []


def test_an_old_driver_gives_the_same_budget(tmp_path):
    seen = ask(**build(tmp_path, "-DFAKE_NVML_NO_V2"), FAKE_NVML=RTX_4050)
    assert seen["default"]["budget_bytes"] == 5758 * MIB


def test_no_driver_at_all_is_no_gpu():
    try:
        ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        seen = ask()
        assert (seen["listing"], seen["default"]["slug"]) == ([[], []], "cpu")
    else:
        pytest.skip("this machine has an NVIDIA driver")


def test_a_driver_without_gpus_is_no_gpu(driver):
    assert driver("")["default"]["slug"] == "cpu"


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("init=DriverNotLoaded", "not loaded"),
        ("init=LibRmVersionMismatch", "Reboot"),
        ("init=Unknown", "999"),
        ("count=FunctionNotFound", "too old"),
        ("handle=GpuIsLost", "stopped responding"),
        ("memory=NotSupported", "does not report its memory"),
    ],
)
def test_a_broken_driver_is_an_error_unless_a_target_is_given(driver, failure, cause):
    seen = driver(RTX_4050, failure)
    assert seen["default"]["exit"] == 3
    assert cause in seen["default"]["text"]
    assert "--target-vram" in seen["default"]["text"]
    assert cause in json.dumps(seen["listing"])
    assert (seen["sized"]["slug"], len(seen["sized"]["warnings"])) == ("5500mb", 1)
    assert seen["named"]["slug"] == "t4"


def test_one_forbidden_gpu_does_not_hide_the_others(driver):
    seen = driver(f"{RTX_4050};{T4}", "handle@0=NoPermission")
    gpus, warnings = seen["listing"]
    assert [gpu["index"] for gpu in gpus] == [1]
    assert "permission" in warnings[0]
    assert seen["default"]["slug"] == seen["second"]["slug"] == "t4"


def test_a_uuid_prefix_picks_the_gpu(driver):
    target = driver(f"{RTX_4050};{T4}", CUDA_VISIBLE_DEVICES="GPU-fa4e0001")["default"]
    assert (target["slug"], target["warnings"]) == ("t4", [])


@pytest.mark.parametrize(
    "setting", ["0", "MIG-fa4e0000", "MIG-GPU-fa4e0000-0000-4000-8000-000000000000/1/0"]
)
def test_a_mig_slice_is_planned_for_and_not_the_whole_card(driver, setting):
    target = driver(MIG, CUDA_VISIBLE_DEVICES=setting)["default"]
    assert (target["budget_bytes"], target["capability"]) == (4864 * MIB, [8, 0])


def test_a_unified_memory_part_has_the_free_ram(driver):
    seen = driver("NVIDIA GB10,0,0,0,12,1", "memory=NotSupported")
    (gpu,), (warning,) = seen["listing"]
    assert gpu["total_mib"] >= gpu["free_mib"] > 0
    assert "RAM" in warning
    assert seen["default"]["slug"] == "gb10"


def test_a_gpu_that_tells_only_its_memory_is_still_used(driver):
    garbled = os.fsdecode(b"\xf8\xff") + ",6141,14,369,8,9"
    target = driver(garbled, "cc=NotSupported,uuid=Unknown,procs=NotSupported")["default"]
    assert (target["budget_bytes"], target["capability"]) == (5758 * MIB, [8, 6])
    assert "no readable name" in target["warnings"][0]
    assert "8.6" in target["assumptions"][0]


@pytest.mark.parametrize(("more", "size"), [({}, ", 8,000 MiB"), ({"FAKE_NVML_WDDM": "1"}, "")])
def test_processes_that_hold_the_gpu_are_named(driver, more, size):
    target = driver("Tesla T4,15360,8000,448,7,5", **more)["default"]
    assert not target["may_cut"]
    assert f"fake-process (pid 2147483632{size})" in target["warnings"][0]

"""A trial's GPUs are named as every launcher accepts them, and are the ones that were chosen."""

import os
import subprocess
import sys

import pytest

from tests.fake_nvml.fixture import RTX_4050, build

SECOND = "GPU-fa4e0001-0000-4000-8000-000000000001"


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    return build(tmp_path_factory.mktemp("nvml"))


@pytest.mark.parametrize(
    ("machine", "with_others", "expected"),
    [
        ({}, False, "1"),
        ({}, True, "1,2"),
        ({"FAKE_NVML_FAIL": "handle@0=NoPermission"}, False, SECOND),  # CUDA would call it 0
    ],
)
def test_gpus_go_by_number_wherever_numbers_are_certain(nvml, machine, with_others, expected):
    code = "from gpufit.measure.gpus import visible_devices\n"
    code += f"print(visible_devices({SECOND!r}, with_others={with_others}))"
    three = {"FAKE_NVML": ";".join([RTX_4050] * 3), "CUDA_VISIBLE_DEVICES": "2,1"}
    environment = os.environ | nvml | three | machine
    shown = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert shown.strip() == expected


def test_a_command_that_moves_to_another_gpu_is_not_believed(trial):
    measured = trial("os.environ['CUDA_VISIBLE_DEVICES'] = '98'\ntrain()", gpu="99")
    assert measured.outcome == "error"
    assert "chose GPU 98 itself, in place of 99" in measured.problem

"""All that 872c9f5 offered is still there. More is welcome."""

import sys
from pathlib import Path

import pytest

from tests.fake_nvml.fixture import RTX_4050, build
from tests.released import surface

RELEASED = (Path(__file__).parent / "872c9f5" / "surface.txt").read_text().splitlines()


def lost(facts, *beginnings):
    """The release's facts with these beginnings that no longer hold."""
    released = {fact for fact in RELEASED if fact.startswith(beginnings)}
    assert released
    return sorted(released - set(facts))


def test_every_name_argument_default_and_field_is_kept():
    missing = lost(surface.python_facts(), "gpufit.")
    assert [fact for fact in missing if " requires " not in fact] == []


def test_no_released_function_requires_a_new_argument():
    names = {fact.split()[0] for fact in RELEASED}
    required = [fact for fact in surface.python_facts() if " requires " in fact]
    assert [fact for fact in required if fact.split()[0] in names and fact not in RELEASED] == []


def test_every_command_and_flag_is_kept():
    assert lost(surface.flag_facts(), "`gpufit") == []


@pytest.mark.skipif(sys.platform == "win32", reason="one call runs `false`")
def test_every_json_field_and_exit_code_is_kept():
    beginnings = [f"`{call}`" for call in surface.CALLS]
    assert lost(surface.output_facts(surface.CALLS), *beginnings) == []


def test_every_json_field_of_a_live_gpu_is_kept(tmp_path):
    gpu = {**build(tmp_path), "FAKE_NVML": RTX_4050, "CUDA_VISIBLE_DEVICES": "0"}
    beginnings = [f"`{call}`" for call in surface.CALLS_WITH_A_GPU]
    assert lost(surface.output_facts(surface.CALLS_WITH_A_GPU, gpu), *beginnings) == []


def test_the_exit_codes_of_a_bug_and_of_ctrl_c_are_kept():
    assert lost(surface.failure_facts(), "a ") == []


def test_no_released_call_is_left_unchecked():
    calls = {fact.split("`")[1] for fact in RELEASED if " exits with " in fact and fact[0] == "`"}
    assert calls == {*surface.CALLS, *surface.CALLS_WITH_A_GPU}

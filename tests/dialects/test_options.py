"""Every option of the frameworks that are installed here is in exactly one class."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "options.py"


def check(*arguments):
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("framework", ["transformers", "trl", "lightning"])
def test_every_option_is_classed(framework):
    done = check(framework)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_option_in_no_class_fails_the_check(tmp_path):
    config = tmp_path / "trl" / "trainer" / "sft_config.py"
    config.parent.mkdir(parents=True)
    config.write_text("class SFTConfig:\n    packing: bool\n    second_model: str = ''\n")
    done = check("trl", tmp_path)
    assert done.returncode == 1
    assert done.stdout.splitlines() == ["second_model is in no class", "trl: 2 options, 1 faults"]


def test_a_source_without_options_fails_the_check(tmp_path):
    (tmp_path / "trl").mkdir()
    done = check("trl", tmp_path)
    assert done.returncode == 1
    assert "No option of trl was found" in done.stderr

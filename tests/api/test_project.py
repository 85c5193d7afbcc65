import pytest

import gpufit

CHOICES = """
[tool.gpufit]
keep = ["checkpointing"]
key = { micro_batch = "loader.n" }
set = { world_size = 2 }
"""
CONFIG = "loader: {n: 32}\naccum_steps: 1\ngrad_checkpointing: false\n"


def changes(path, **options):
    return {c.key: c.new for c in gpufit.optimize(path, gpu="4050", **options).changes}


def test_choices_come_from_the_pyproject_above_the_config(write):
    write(CHOICES, "pyproject.toml")
    assert changes(write(CONFIG, "configs/a.yaml")) == {"loader.n": 16, "accum_steps": 4}


def test_the_command_line_wins(write):
    write(CHOICES, "pyproject.toml")
    changed = changes(write(CONFIG), allow=["checkpointing"], values={"world_size": 1})
    assert changed == {"loader.n": 16, "accum_steps": 2, "grad_checkpointing": True}


def test_a_projects_key_spares_configs_without_it(write):
    write(CHOICES, "pyproject.toml")
    assert gpufit.inspect("gpt2.yaml").settings["micro_batch"].value == 32


@pytest.mark.parametrize("line", ['workload = "a:b"', 'keep = ["bach"]', 'set = "x"'])
def test_anything_else_is_refused_and_no_code_can_be_named(write, line):
    project = write(f"[tool.gpufit]\n{line}\n", "pyproject.toml")
    with pytest.raises(gpufit.GpufitError, match=r"tool\.gpufit") as caught:
        gpufit.inspect("gpt2.yaml")
    assert caught.value.file == project

"""What a Python file's own code says about its batch: the choices, and what follows from it."""

import pytest

import gpufit

PARSER = """import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=64{})
parser.add_argument("--accum-iter", type=int, default=1{})
args = parser.parse_args()
"""


def changes(path):
    return gpufit.optimize(path, gpu="l4", strategy="rules", batch_factor=0.25).changes


@pytest.mark.parametrize("is_command", [False, True])
@pytest.mark.parametrize(
    ("sizes", "steps", "expected"),
    [
        (", choices=[32, 64, 128]", "", [32, 2]),
        (", choices=(8, 64)", "", [8, 8]),
        ("", ", choices=range(1, 3)", [32, 2]),
        (", choices=[64, 128]", "", []),
    ],
)
def test_keeps_to_the_choices_of_argparse(write, is_command, sizes, steps, expected):
    path = write(PARSER.format(sizes, steps), "train.py")
    if is_command:
        path = write("python train.py --batch-size 64\n", "run.sh")
    assert [change.new for change in changes(path)] == expected


@pytest.mark.parametrize(
    ("code", "affects"),
    [
        ("learning_rate = 6e-4 * batch_size / 16", "experiment"),
        ("max_iters = 8000 // gradient_accumulation_steps", "experiment"),
        ("optimizer = Adam(weights, lr=1e-5 * batch_size)", "experiment"),
        ("learning_rate = 1e-5 * batch_size * gradient_accumulation_steps", "speed"),
        ("test_batch_size = 2 * batch_size", "speed"),
    ],
)
def test_a_value_that_moves_with_the_batch_changes_the_experiment(write, code, affects):
    path = write(f"batch_size = 16\ngradient_accumulation_steps = 2\n{code}\n", "train.py")
    assert changes(path)[0].affects == affects

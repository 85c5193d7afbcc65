"""Values that only a real run has."""

import pytest


def training(*lines):
    body = "\n    ".join(lines)
    return f"""model = mlp()
def loss():
    y = model(rand(512, 1024))
    {body}
    return y.sum()
train(model, loss)"""


def test_values_that_are_only_reported_are_listed_and_leave_no_doubt(virtual):
    answer = virtual(
        training(
            "print(y.mean().item(), y.mean(), y)",
            "print((y.argmax(1) == torch.zeros(512).cuda()).sum().item())",
            "assert not y.isnan().any() and y.mean() < 100",
        )
    )
    assert answer.verdict == "fits"
    assert "numbers at program.py:4; whole numbers at program.py:5" in answer.notes
    assert "branches at program.py:6" in answer.notes


@pytest.mark.parametrize(
    "line",
    [
        "y = y[y[:, 0] > 0]",
        "y = y[torch.where(y.argmax(1) > 5)[0]]",
        "y = y[: (y[:, 0] > 0).sum().item()] * 2",
        "y = y[: int((y > 0).sum()) // 1024] * 2",
        "y = y + rand(int(100 * y.mean().item()), 1024).sum()",
        "y = y[torch.from_numpy((y[:, 0] > 0).cpu().numpy().nonzero()[0])]",
    ],
)
def test_a_guess_that_decides_a_size_is_a_doubt(virtual, line):
    answer = virtual(training(line))
    assert answer.verdict == "unverified"
    assert "size" in answer.doubts


def test_a_count_that_is_read_once_before_training_is_a_doubt(virtual):
    answer = virtual("kept = (rand(900, 900) > 0).sum().item()\n" + training())
    assert answer.verdict == "unverified"
    assert "program.py:1" in answer.doubts


def test_a_guess_that_makes_the_program_raise_is_reversed(virtual):
    assert virtual(training("assert not (y.softmax(1) < 0).any()")).verdict == "fits"


@pytest.mark.parametrize("condition", ["y.mean() > 0", "y.mean() < 0"])
def test_a_branch_goes_the_way_that_needs_more(virtual, condition):
    assert virtual(training(f"if {condition}: rand(1 << 28)")).mib > 1024

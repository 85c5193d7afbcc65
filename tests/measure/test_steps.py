"""A step that did not happen has not been measured."""

import pytest

import gpufit

SCALED = """
optimizer = torch.optim.AdamW(model.parameters(), fused=FUSED)
scaler = torch.amp.GradScaler("cpu")
for count in range(1, 1000):
    open("count", "w").write(str(count))
    loss = model(torch.ones(size, 256)).sum() * (float("inf") if count <= OVERFLOWS else 1e-6)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
"""


@pytest.mark.parametrize("fused", [False, True])
def test_steps_that_the_scaler_skipped_do_not_count(trial, folder, fused):
    measured = trial(f"FUSED, OVERFLOWS = {fused}, 5{SCALED}")
    assert (measured.outcome, measured.doubts) == ("ok", ())
    assert int((folder / "count").read_text()) >= 5 + 2


def test_gradients_that_always_overflow_are_reported(trial):
    measured = trial(f"FUSED, OVERFLOWS = False, 1000{SCALED}")
    assert measured.outcome == "error"
    assert "GradScaler skipped 40 steps" in measured.problem


OVERFLOWING_MODEL = """
import torch

class Model(torch.nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs).float().sum() * float("inf")

def make(config):
    return Model(1024, 1024), lambda size: torch.ones(size, 1024)
"""


def test_a_built_model_that_overflows_is_measured_with_its_optimizer_state(write):
    result = gpufit.search(
        write({"batch_size": 1, "fp16": True, "optimizer": "adamw"}),
        gpufit.SearchOptions(start=1, max=1),
        device="cpu",
        target_vram=100,
        workload=f"{write(OVERFLOWING_MODEL, 'model.py')}:make",
    )
    assert result.trials[0].peak_mib > 4 * 4  # the weights, their gradients and two moments


IDLE = """
critic = torch.optim.Adam([torch.zeros(1000, requires_grad=True)])
dropped = torch.optim.SGD(model.parameters())
dropped.cycle = dropped
del dropped
"""


def test_an_optimizer_that_never_stepped_leaves_a_fit_unverified(command, write):
    options = gpufit.SearchOptions(run=command(f"{IDLE}train()"))
    result = gpufit.optimize(write({"batch_size": 2}), search=options, device="cpu", target_vram=10)
    assert (result.verdict, result.basis) == ("unverified", "measured")
    (warning,) = [warning for warning in result.warnings if "never stepped" in warning]
    assert "(Adam, 1,000 parameters)" in warning


def test_a_search_names_it_even_if_the_script_ends_early(search_script):
    result = search_script(f"{IDLE}for _ in range(5): step()", min=2, max=2)
    assert result.batch == 2
    assert any("(Adam, 1,000 parameters)" in warning for warning in result.warnings)

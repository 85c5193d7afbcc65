"""Growth in each dialect, where a batch costs its size, or a quarter of that with checkpointing."""

import pytest

from gpufit.planning.permissions import Permissions
from gpufit.planning.plan import Plan
from gpufit.planning.planner import Planner
from tests.configs import MadeUpEvaluator, edits, read

BATCH, STEPS, SAVING = (
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "gradient_checkpointing",
)
TRAINER = {BATCH: 4, STEPS: 6, SAVING: True}
NAMED = {"model_name_or_path": "m", BATCH: 4, STEPS: 6}
GRPO = {**NAMED, "num_generations": 4, SAVING: False}
MICRO, TOTAL = "train_micro_batch_size_per_gpu", "train_batch_size"


def grow(content, budget, keep=()):
    def fits(setup):
        return setup.settings.micro_batch / (4 if setup.settings.checkpointing else 1) <= budget

    start = read(content)
    planner = Planner(MadeUpEvaluator(fits), Permissions.parse(keep, ()), may_cut=True)
    plan = planner.grown(Plan(start))
    assert fits(plan.setup)
    assert plan.setup.settings.micro_batch * plan.setup.settings.accumulation == (
        start.settings.micro_batch * start.settings.accumulation
    )
    assert {step.affects for step in plan.steps} <= {"speed"}
    assert planner.grown(Plan(plan.setup)).steps == ()
    return edits(*plan.steps)


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        (1, {}),
        (3, {BATCH: 12, STEPS: 2}),
        (4, {SAVING: False}),
        (7, {SAVING: False, BATCH: 6, STEPS: 4}),
        (1000, {SAVING: False, BATCH: 24, STEPS: 1}),
    ],
)
def test_checkpointing_goes_first_and_then_the_batch_rises(budget, expected):
    assert grow(TRAINER, budget) == expected


def test_a_kept_lever_stays():
    assert grow(TRAINER, 1000, keep=["batch"]) == {SAVING: False}
    assert grow(TRAINER, 1000, keep=["checkpointing"]) == {BATCH: 24, STEPS: 1}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({**NAMED, "packing": True, SAVING: True}, {SAVING: False, BATCH: 12, STEPS: 2}),
        ({**GRPO, "steps_per_generation": 2}, {BATCH: 8, STEPS: 3, "steps_per_generation": 1}),
        (
            {**NAMED, "stage": "sft", "do_train": True},
            {"disable_gradient_checkpointing": True, BATCH: 12, STEPS: 2},
        ),
        (
            {"base_model": "m", "sequence_len": 8, "micro_batch_size": 2, STEPS: 12},
            {"micro_batch_size": 12, STEPS: 2},
        ),
        ({MICRO: 2, STEPS: 8, TOTAL: 64}, {MICRO: 8, STEPS: 2}),
        (
            {
                "out_dir": "o",
                "train": {"micro_batch_size": 1, "global_batch_size": 8, "log_interval": 1},
                "eval": {"max_iters": 80},
            },
            {"train.micro_batch_size": 8, "eval.max_iters": 10},
        ),
        (
            {
                "data": {"batch_size": 2},
                "trainer": {"accumulate_grad_batches": 4, "val_check_interval": 100},
            },
            {
                "data.batch_size": 8,
                "trainer.accumulate_grad_batches": 1,
                "trainer.val_check_interval": 25,
            },
        ),
    ],
)
def test_each_framework_keeps_its_own_arithmetic(content, expected):
    extra = {"zero_optimization": {}} if MICRO in content else {}
    assert grow({**content, **extra}, 12) == expected


@pytest.mark.parametrize(
    "content",
    [
        {"batch_size": 4},
        {"batch_size": 4, "grad_accum_steps": 4, "loss": "infonce"},
        {"micro_batch_size": 4, "global_batch_size": 10},
        {"batch": 4, "imgsz": 640},
        {"base_model": "m", "sequence_len": 8, "micro_batch_size": 2, "batch_size": 24},
        {**NAMED, "desirable_weight": 1, SAVING: False},
    ],
)
def test_a_batch_that_is_part_of_the_experiment_stays(content):
    assert grow(content, 1000) == {}

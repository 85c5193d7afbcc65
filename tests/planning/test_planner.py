"""The planner's choices, given a made-up cost in which each lever's effect is plain to see."""

import pytest

from gpufit.core.doubts import Doubt
from gpufit.planning.permissions import Permissions
from gpufit.planning.plan import Plan
from gpufit.planning.planner import Planner
from tests.configs import MadeUpEvaluator, edits, read

TRAINER = {"per_device_train_batch_size": 16, "block_size": 1024}
BARE = {"TRANSFORMER_CONFIG": {"BATCH_SIZE": 16, "MAX_SEQ_LENGTH": 1024, "NUM_LAYERS": 10}}
PLAIN = {
    **BARE,
    "OPTIMIZATION": {"USE_GRADIENT_CHECKPOINTING": False, "USE_MIXED_PRECISION": False},
}
BATCH, STEPS = "per_device_train_batch_size", "gradient_accumulation_steps"


def plan(content, budget, *, autocast=0.5, keep=(), may_cut=True, doubts=()):
    def cost(setup):
        tokens = setup.settings.seq_len / 1024 * (setup.settings.layers or 10)
        training = (
            setup.settings.micro_batch * tokens * (0.2 if setup.settings.checkpointing else 1)
        )
        training *= autocast if setup.settings.precision != "fp32" else 1
        return max(
            training, setup.settings.eval_batch * tokens / 10 if setup.settings.evaluates else 0
        )

    evaluator = MadeUpEvaluator(lambda setup: cost(setup) <= budget, doubts)
    planner = Planner(evaluator, Permissions.parse(keep, ()), may_cut)
    found = planner.plan(Plan(read(content, dtype="fp32")))
    assert found is None or cost(found.setup) <= budget
    return found and edits(*found.steps)


def test_a_config_that_fits_is_left_alone():
    assert plan(TRAINER, 160) == {}


def test_mixed_precision_is_used_for_a_larger_batch():
    assert plan(TRAINER, 40) == {"bf16": True, BATCH: 8, STEPS: 2}


@pytest.mark.parametrize("autocast", [0.9, 1.2])
def test_mixed_precision_that_gains_nothing_is_left_off(autocast):
    assert plan(TRAINER, 40, autocast=autocast) == {BATCH: 4, STEPS: 4}


def test_checkpointing_waits_until_batch_1_is_too_big():
    assert plan(TRAINER, 5) == {"bf16": True, BATCH: 1, STEPS: 16}
    assert plan(TRAINER, 4) == {"bf16": True, "gradient_checkpointing": True, BATCH: 4, STEPS: 4}


def test_checkpointing_comes_first_where_the_batch_is_the_experiment():
    assert plan(PLAIN, 40) == {"OPTIMIZATION.USE_GRADIENT_CHECKPOINTING": True}
    assert plan(PLAIN, 11)["TRANSFORMER_CONFIG.BATCH_SIZE"] == 11


def test_an_eval_batch_is_fitted_apart_from_training():
    config = {**TRAINER, "do_eval": True, "per_device_eval_batch_size": 1000}
    assert plan(config, 160) == {"per_device_eval_batch_size": 125}


def test_the_length_is_cut_last_and_least():
    assert plan(TRAINER, 0.7)["block_size"] == 704


def test_layers_go_only_when_the_shortest_length_is_not_enough():
    assert "TRANSFORMER_CONFIG.NUM_LAYERS" not in plan(PLAIN, 0.125)
    changed = plan(PLAIN, 0.09)
    assert changed["TRANSFORMER_CONFIG.NUM_LAYERS"] == 7
    assert changed["TRANSFORMER_CONFIG.MAX_SEQ_LENGTH"] == 128


def test_nothing_goes_below_the_floors():
    assert plan(TRAINER, 0.1) is None
    assert plan(PLAIN, 0.02) is None


def test_a_kept_lever_is_never_pulled():
    assert plan(TRAINER, 40, keep=["batch"]) == {"gradient_checkpointing": True}
    assert plan(TRAINER, 40, keep=["precision"]) == {BATCH: 4, STEPS: 4}
    assert plan(TRAINER, 0.7, keep=["seq-len"]) is None
    changed = plan(PLAIN, 0.75, keep=["seq-len"])
    assert "TRANSFORMER_CONFIG.MAX_SEQ_LENGTH" not in changed
    assert changed["TRANSFORMER_CONFIG.NUM_LAYERS"] == 7


def test_allowing_a_loss_that_costs_memory_does_not_lose_a_fit():
    def fits(setup):
        return setup.settings.micro_batch == 1 and not setup.config.flag("use_liger_kernel")

    planner = Planner(MadeUpEvaluator(fits), Permissions.parse((), ["chunked-loss"]), True)
    assert edits(*planner.plan(Plan(read(TRAINER, "tiny/llama"))).steps) == {BATCH: 1, STEPS: 16}


def test_a_budget_in_doubt_justifies_no_cut():
    assert plan(PLAIN, 0.7, may_cut=False) is None


@pytest.mark.parametrize(
    ("direction", "is_cut"), [("adds", True), ("saves", False), ("either", False)]
)
def test_only_a_doubt_that_can_save_forbids_a_cut(direction, is_cut):
    assert (plan(TRAINER, 0.7, doubts=[Doubt("", direction)]) is not None) == is_cut


def test_a_key_that_the_script_may_not_read_is_the_last_resort_short_of_a_cut():
    assert plan(BARE, 40) == {"TRANSFORMER_CONFIG.BATCH_SIZE": 4}
    changed = plan(BARE, 4)
    assert changed["OPTIMIZATION.USE_GRADIENT_CHECKPOINTING"] is True
    assert "TRANSFORMER_CONFIG.MAX_SEQ_LENGTH" not in changed


def test_a_cut_that_is_needed_in_any_case_rests_on_no_such_key():
    changed = plan(BARE, 0.9)
    assert changed == {
        "TRANSFORMER_CONFIG.NUM_LAYERS": 7,
        "TRANSFORMER_CONFIG.MAX_SEQ_LENGTH": 128,
        "TRANSFORMER_CONFIG.BATCH_SIZE": 1,
    }
    assert "OPTIMIZATION.USE_GRADIENT_CHECKPOINTING" in plan(BARE, 0.09)

import pytest

from gpufit.core.errors import EstimateError, GpufitError
from gpufit.core.run import GenericTransformer
from gpufit.planning.levers import batch
from tests.configs import describe, edits, read, switch_on

THREE = {"BATCH_SIZE": 64, "MAX_SEQ_LENGTH": 512, "NUM_LAYERS": 12}


def plain(top=None, **more):
    return {"TRANSFORMER_CONFIG": {**THREE, **more}, **(top or {})}


def test_three_keys_are_too_few_to_trace():
    with pytest.raises(EstimateError, match="width") as caught:
        describe(read(plain()))
    assert "--set hidden_size=" in caught.value.hint


@pytest.mark.parametrize("config", [read(plain(EMBEDDING_DIM=256)), read(plain(), hidden_size=256)])
def test_a_width_gives_a_stand_in_whose_guesses_are_listed(config):
    run, notes = describe(config)
    assert run.stand_in
    assert run.model == GenericTransformer(256, 4, 1024, 50257)
    assert any("--set vocab_size" in assumption for assumption in notes.assumptions)


def test_accumulation_is_used_only_where_present():
    without = batch.resize(read(plain()), 16)
    assert (edits(without), without.affects) == (
        {"TRANSFORMER_CONFIG.BATCH_SIZE": 16},
        "experiment",
    )
    within = batch.resize(read(plain({"TRAINING": {"ACCUMULATION_STEPS": 1}})), 16)
    assert (edits(within)["TRAINING.ACCUMULATION_STEPS"], within.affects) == (4, "speed")


def test_a_new_flag_comes_with_a_warning_that_the_script_must_read_it():
    assert "unless your script reads it" in switch_on(read(plain()), "checkpointing").warnings[0]
    present = read(plain({"OPTIMIZATION": {"USE_GRADIENT_CHECKPOINTING": False}}))
    assert switch_on(present, "checkpointing").warnings == []


def test_an_optimization_key_that_is_no_block_is_left_alone():
    with pytest.raises(GpufitError, match="expected a block"):
        switch_on(read(plain({"OPTIMIZATION": "O2"})), "checkpointing")

import json

import pytest

import gpufit


def three_keys(batch=64):
    return {"TRANSFORMER_CONFIG": {"BATCH_SIZE": batch, "MAX_SEQ_LENGTH": 512, "NUM_LAYERS": 12}}


def optimized(path, **options):
    result = gpufit.optimize(path, **options)
    assert (result.verdict, result.basis, result.memory) == ("unverified", "rules", None)
    return json.loads(result.output.read_text())


@pytest.mark.parametrize(
    ("target", "expected"), [(5500, [32, 512, 12]), (5000, [32, 256, 6]), (7000, [64, 512, 12])]
)
def test_the_rules_go_by_the_budget(write, target, expected):
    written = optimized(write(three_keys()), target_vram=target)
    assert list(written["TRANSFORMER_CONFIG"].values()) == expected
    flags = {"USE_GRADIENT_CHECKPOINTING": True, "USE_MIXED_PRECISION": True}
    assert written["OPTIMIZATION"] == flags


@pytest.mark.parametrize(
    ("batch", "factor", "expected"), [(64, 0.25, 16), (6, None, 4), (2, None, 2), (64, 1, 64)]
)
def test_the_batch_stays_at_4_or_more_and_never_rises(write, batch, factor, expected):
    written = optimized(write(three_keys(batch)), target_vram=5500, batch_factor=factor)
    assert written["TRANSFORMER_CONFIG"]["BATCH_SIZE"] == expected


@pytest.mark.parametrize(("batch", "expected"), [(32, (16, 2)), (15, (5, 3)), (7, (7, 1))])
def test_the_rules_keep_the_effective_batch(write, batch, expected):
    config = write({"per_device_train_batch_size": batch, "gradient_accumulation_steps": 1})
    assert tuple(optimized(config, target_vram=5500).values())[:2] == expected


def test_other_dialects_are_cut_only_when_allowed(write):
    config = write({"per_device_train_batch_size": 4, "block_size": 1024})
    assert optimized(config, target_vram=4000)["block_size"] == 1024
    assert optimized(config, target_vram=4000, allow=["seq-len"])["block_size"] == 256


def test_no_target_at_all_makes_no_cut(write):
    assert list(optimized(write(three_keys()))["TRANSFORMER_CONFIG"].values()) == [32, 512, 12]


def test_an_output_is_not_shrunk_again(write):
    config = write(three_keys())
    copy = gpufit.optimize(config, target_vram=5500).output
    assert gpufit.optimize(copy, target_vram=5500, dry_run=True).changes == []
    gpufit.apply()
    assert gpufit.optimize(config, target_vram=5500).changes == []


def test_the_rules_can_be_chosen_for_a_model_that_could_be_traced(folder):
    written = optimized("config.json", target_vram=5500, strategy="rules")
    assert written["TRANSFORMER_CONFIG"]["GRADIENT_ACCUMULATION_STEPS"] == 2

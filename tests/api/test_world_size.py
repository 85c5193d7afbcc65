"""--set world_size multiplies the accumulation exactly once in a file's life."""

import json

import pytest

import gpufit

RECIPE = "per_device_train_batch_size: 4\ngradient_accumulation_steps: 2\nlearning_rate: 0.1\n"


def fitted(path, gpu, world_size=None, **options):
    values = {"world_size": world_size} if world_size else {}
    return gpufit.optimize(path, gpu=gpu, values=values, strategy="rules", **options)


def effective_batch(result):
    return gpufit.inspect(result.output).settings["global_batch"].value


@pytest.mark.parametrize("gpus", [("t4", "t4", "t4"), ("t4", "a100", "rtx-3090")])
def test_a_copy_of_a_copy_keeps_the_effective_batch(write, gpus):
    path = write(RECIPE)
    for gpu in gpus:
        result = fitted(path, gpu, 4)
        path = result.output
        assert effective_batch(result) == 32
    assert any("already moved this file from 4 GPUs" in warning for warning in result.warnings)


def test_a_copy_that_was_applied_or_edited_is_not_multiplied_again(write):
    config = write(RECIPE)
    copy = fitted(config, "t4", 4).output
    gpufit.apply()
    assert effective_batch(fitted(config, "a100", 4)) == 32
    for path in (config, copy):
        path.write_text(path.read_text().replace("0.1", "0.2"))
        assert effective_batch(fitted(path, "rtx-3090", 4)) == 32


@pytest.mark.parametrize("is_restored", [True, False])
def test_an_original_that_is_back_in_place_is_multiplied(write, is_restored):
    config = write(RECIPE)
    fitted(config, "t4", 4)
    gpufit.apply()
    if is_restored:
        gpufit.restore()
    config.write_text(RECIPE.replace("0.1", "0.2"))
    assert effective_batch(fitted(config, "a100", 4)) == 32


@pytest.mark.parametrize("extra", ["", "bf16: true\ngradient_checkpointing: true\n"])
def test_an_earlier_run_without_the_option_does_not_use_it_up(write, extra):
    config = write(RECIPE + extra)
    fitted(config, "a100")
    assert effective_batch(fitted(config, "a100", 4)) == 32
    assert effective_batch(fitted(fitted(config, "a100").output, "rtx-3090", 4)) == 32


def test_a_record_that_cannot_say_is_not_multiplied_and_the_user_is_told(write, folder):
    copy = fitted(write(RECIPE), "t4", 4).output
    record = folder / ".gpufit" / "record.json"
    content = json.loads(record.read_text())
    del content["copies"][0]["world_size"]
    record.write_text(json.dumps(content))
    result = fitted(copy, "a100", 4)
    assert effective_batch(result) == 32
    assert any("--set world_size is not applied" in warning for warning in result.warnings)


def test_a_kept_batch_is_not_multiplied_and_the_user_is_told(write):
    result = fitted(write(RECIPE), "t4", 4, keep=["batch"])
    assert effective_batch(result) == 8
    assert any("--keep batch" in warning for warning in result.warnings)

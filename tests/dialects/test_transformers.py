import pytest

from gpufit.core.errors import GpufitError
from gpufit.planning.levers import batch
from tests.configs import AMPERE, TURING, describe, edits, lower, read, repairs, switch_on

BASE = {"per_device_train_batch_size": 6, "block_size": 512}


def test_accumulation_rises_by_exact_divisors_of_the_effective_batch():
    config = read({**BASE, "gradient_accumulation_steps": 2})
    assert batch.sizes(config) == [1, 2, 3, 4, 6]
    step = batch.resize(config, 4)
    assert edits(step) == {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 3}
    assert step.affects == "speed"


def test_accumulation_is_raised_where_the_accelerator_config_holds_it():
    config = read(
        {**BASE, "accelerator_config": {"gradient_accumulation_kwargs": {"num_steps": 2}}}
    )
    assert edits(batch.resize(config, 3)) == {
        "per_device_train_batch_size": 3,
        "accelerator_config.gradient_accumulation_kwargs.num_steps": 4,
    }


def test_a_contrastive_loss_makes_the_batch_part_of_the_experiment():
    step = batch.resize(read({**BASE, "simcse_dropout": 0.3}), 3)
    assert step.affects == "experiment"
    assert "simcse_dropout" in step.warnings[0]


def test_resuming_with_another_batch_is_warned_of():
    step = batch.resize(read({**BASE, "resume_from_checkpoint": "out/checkpoint-5"}), 3)
    assert "resumed" in step.warnings[0]


@pytest.mark.parametrize(
    ("line", "eval_batch"),
    [("", None), ("eval_strategy: no", None), ("eval_strategy: 'no'", None), ("do_eval: yes", 8)],
)
def test_the_eval_batch_is_8_whatever_the_train_batch(line, eval_batch):
    run, _ = describe(read(f"per_device_train_batch_size: 1\n{line}", "tiny/llama"))
    assert run.eval_batch == eval_batch


def test_the_new_name_for_checkpointing_wins_and_the_old_one_is_added():
    both = read({**BASE, "gradient_checkpointing": True, "activation_checkpointing": False})
    assert edits(switch_on(both, "checkpointing")) == {"activation_checkpointing": True}
    assert edits(switch_on(read(BASE), "checkpointing")) == {"gradient_checkpointing": True}


def test_weights_and_autocast_are_separate_settings():
    run, _ = describe(read({**BASE, "bf16": True, "dtype": "float32"}, "tiny/llama-bf16"))
    assert (run.weights, run.autocast) == ("fp32", "bf16")
    run, _ = describe(read({**BASE, "torch_dtype": "auto"}, "tiny/llama-bf16"))
    assert (run.weights, run.autocast) == ("bf16", None)


def test_mixed_precision_goes_by_capability():
    config = read(BASE, "tiny/llama")
    assert edits(switch_on(config, "precision", AMPERE)) == {"bf16": True}
    assert edits(switch_on(config, "precision", TURING)) == {"fp16": True}
    assert switch_on(read(BASE, "tiny/t5"), "precision", TURING) is None


def test_an_old_gpu_gets_fp16_with_fp32_weights_and_a_warning():
    modern = {"bf16": True, "tf32": True, "dtype": "bfloat16"}
    config = read({**BASE, **modern, "attn_implementation": "flash_attention_2"}, "tiny/llama")
    assert repairs(config, AMPERE) == []
    steps = repairs(config, TURING)
    assert edits(*steps) == {
        "bf16": False,
        "fp16": True,
        "dtype": "float32",
        "tf32": False,
        "attn_implementation": "sdpa",
    }
    assert "overflow" in steps[0].warnings[0]


def test_a_model_that_overflows_fp16_falls_back_on_fp32():
    assert edits(*repairs(read({**BASE, "bf16": True}, "tiny/t5"), TURING)) == {"bf16": False}


def test_a_guessed_length_is_a_doubt_that_set_settles():
    bare = {"per_device_train_batch_size": 6}
    assert "--set seq_len=" in describe(read(bare, "tiny/llama"))[1].doubts[0].message
    run, notes = describe(read(bare, "tiny/llama", seq_len=300))
    assert (run.seq_len, notes.doubts) == (300, [])


def test_no_key_is_added_for_length_or_depth():
    config = read({"per_device_train_batch_size": 6}, "tiny/llama", seq_len=300)
    assert (lower(config, "seq-len", 128), lower(config, "layers", 1)) == (None, None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gradient_accumulation_steps: 0", "expected a whole number"),
        ("gradient_accumulation_steps: true", "expected a whole number"),
        ("block_size: 1.5", "expected a whole number"),
        ("gradient_checkpointing: maybe", "expected true or false"),
        ("dtype: big", "expected a dtype"),
        ("fp16: true\nbf16: true", "both on"),
    ],
)
def test_a_wrong_value_is_reported_with_its_line(line, message):
    with pytest.raises(GpufitError, match=message) as caught:
        read(f"per_device_train_batch_size: 4\n{line}")
    assert caught.value.line == 2

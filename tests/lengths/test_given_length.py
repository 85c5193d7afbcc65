"""--set seq_len is the longest sample. It counts wherever a batch is padded only to that."""

import pytest

from gpufit.core.hardware import Hardware
from tests.configs import AMPERE, describe, edits, lower, read, repairs

LLAMA, BERT = "tiny/llama", "tiny/bert"
TRAINER = {"model_name_or_path": LLAMA, "per_device_train_batch_size": 2}
TRL = {**TRAINER, "dataset_text_field": "text", "max_length": 512}
KTO = {**TRAINER, "desirable_weight": 1, "max_length": 512}
FACTORY = {**TRAINER, "stage": "sft", "do_train": True, "cutoff_len": 512}
AXOLOTL = {"base_model": LLAMA, "micro_batch_size": 2, "sequence_len": 512}
TUNE = {
    "model": {"_component_": "my.builder"},
    "checkpointer": {"checkpoint_dir": LLAMA},
    "tokenizer": {"max_seq_len": 512},
    "batch_size": 2,
}
LIT_TRAIN = {"micro_batch_size": 2, "max_seq_length": 512}
MLM = {**TRAINER, "max_seq_length": 512}
GLUE = {**MLM, "task_name": "sst2"}
PLAIN = {"TRANSFORMER_CONFIG": {"BATCH_SIZE": 2, "MAX_SEQ_LENGTH": 512, "NUM_LAYERS": 2}}


@pytest.mark.parametrize(
    ("content", "model", "length"),
    [
        (TRL, LLAMA, 100),
        ({**TRL, "pad_to_multiple_of": 48}, LLAMA, 144),
        ({**TRL, "max_length": 80}, LLAMA, 80),
        ({**TRL, "max_length": None}, LLAMA, 100),
        ({**TRAINER, "packing": False, "max_seq_length": 64}, LLAMA, 100),  # no longer read
        (KTO, LLAMA, 200),  # a prompt meets the answer of another sample
        (FACTORY, LLAMA, 104),
        ({**FACTORY, "stage": "pt", "packing": False}, LLAMA, 100 + 4),
        (AXOLOTL, LLAMA, 128),
        ({**AXOLOTL, "pad_to_sequence_len": False}, LLAMA, 100),
        (TUNE, LLAMA, 100),
        ({"checkpoint_dir": LLAMA, "train": LIT_TRAIN}, LLAMA, 100),
        ({**TRAINER, "max_length": 512}, LLAMA, 100),
        ({**MLM, "line_by_line": True, "fp16": True}, BERT, 104),
        ({**GLUE, "pad_to_max_length": False}, BERT, 100),
        ({**MLM, "task_name": "ner"}, BERT, 100),
        ({"batch_size": 2, "max_seq_len": 512}, LLAMA, 100),
    ],
)
def test_the_longest_sample_wins_over_a_larger_cap(content, model, length):
    assert describe(read(content, model, facts={"model": model}, seq_len=100))[0].seq_len == length


@pytest.mark.parametrize(
    ("content", "model", "reason"),
    [
        ({**TRL, "packing": True}, LLAMA, "packing"),
        ({**TRL, "eval_packing": True}, LLAMA, "eval_packing"),
        ({**FACTORY, "neat_packing": True}, LLAMA, "neat_packing"),
        ({**FACTORY, "stage": "pt"}, LLAMA, "pretraining"),
        ({**FACTORY, "stage": "ppo"}, LLAMA, "generates"),
        ({**AXOLOTL, "sample_packing": True}, LLAMA, "sample_packing"),
        ({**AXOLOTL, "pad_to_sequence_len": True}, LLAMA, "pad_to_sequence_len"),
        ({**AXOLOTL, "pretraining_dataset": "c4"}, LLAMA, "pretraining_dataset"),
        ({**TUNE, "dataset": [{"packed": False}, {"packed": True}]}, LLAMA, "dataset.1.packed"),
        ({"model_name": LLAMA, "train": LIT_TRAIN}, LLAMA, "pretraining"),
        ({**TRAINER, "block_size": 512}, LLAMA, "block_size"),
        ({**TRAINER, "max_length": 512, "padding": "max_length"}, LLAMA, "padding"),
        ({**MLM, "pad_to_max_length": False}, BERT, "line_by_line"),
        ({**MLM, "line_by_line": True, "pad_to_max_length": True}, BERT, "pad_to_max_length"),
        (GLUE, BERT, "run_glue.py"),
        ({"batch_size": 2, "n_ctx": 512}, LLAMA, "n_ctx"),
        ({"batch_size": 2, "data": {"seq_len": 512, "packing": True}}, LLAMA, "data.packing"),
    ],
)
def test_what_fills_the_cap_keeps_it_and_says_why(content, model, reason):
    setup = read(content, model, facts={"model": model}, seq_len=100)
    (warning,) = setup.settings.length_warnings
    assert (describe(setup)[0].seq_len, reason in warning) == (512, True)


def test_the_stand_in_follows_the_same_rules():
    home_made = read({"batch_size": 2, "max_seq_len": 512}, hidden_size=64, layers=2, seq_len=100)
    plain = read(PLAIN, hidden_size=64, seq_len=100)
    assert [describe(setup)[0].seq_len for setup in (home_made, plain)] == [100, 512]


def test_a_default_cap_is_filled_and_truncates_like_a_stated_one():
    packed = read({**TRAINER, "packing": True}, LLAMA, seq_len=100)
    assert describe(packed)[0].seq_len == 1024
    uncut = read({**TRAINER, "stage": "sft", "do_train": True}, LLAMA, seq_len=5000)
    assert describe(uncut)[0].seq_len == 2048
    assert "holds samples to 2,048" in uncut.settings.length_warnings[0]


def test_trl_pads_to_128_where_cudnn_attends():
    assert describe(read(TRL, LLAMA, seq_len=100), Hardware((9, 0)))[0].seq_len == 128


def test_a_longer_cap_for_evaluation_is_held_to_the_samples_too():
    content = {**AXOLOTL, "test_datasets": [{"path": "d"}], "eval_sequence_len": 4096}
    run = describe(read(content, LLAMA, seq_len=1000))[0]
    assert (run.seq_len, run.eval_seq_len) == (512, 1024)


def test_no_cut_is_above_the_longest_sample():
    setup = read(TRL, LLAMA, seq_len=200)
    assert lower(setup, "seq-len", 256) is None
    assert edits(lower(setup, "seq-len", 128)) == {"max_length": 128}


def test_a_cut_leaves_the_prompt_its_share_of_the_real_length():
    content = {**TRAINER, "beta": 0.1, "max_length": 8192, "max_prompt_length": 512}
    step = lower(read(content, LLAMA, seq_len=600), "seq-len", 256)
    assert edits(step) == {"max_length": 256, "max_prompt_length": 128}


def test_a_cap_past_the_last_position_needs_no_repair_if_no_sample_gets_there():
    short, long = (read(TRL, "tiny/bert-64", seq_len=length) for length in (60, 70))
    assert (repairs(short, AMPERE), edits(*repairs(long, AMPERE))) == ([], {"max_length": 64})

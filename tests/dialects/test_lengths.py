"""A model with a table of positions cannot run beyond it, and needs no more than it allows."""

import pytest

import gpufit
from tests.configs import AMPERE, describe, edits, read, repairs

BERT = "tiny/bert-64"
TRAINER = {"model_name_or_path": BERT, "per_device_train_batch_size": 2}
TOO_LONG = [
    ({**TRAINER, "packing": False, "dataset_name": "d", "max_length": 100}, "max_length"),
    ({"base_model": BERT, "micro_batch_size": 2, "sequence_len": 100}, "sequence_len"),
    ({"batch_size": 2, "max_len": 100}, "max_len"),
]


def test_with_no_length_the_limit_is_traced_and_can_only_be_too_much():
    run, notes = describe(read(TRAINER, BERT))
    assert (run.seq_len, [doubt.direction for doubt in notes.doubts]) == (64, ["saves"])


@pytest.mark.parametrize(("content", "key"), TOO_LONG)
def test_a_length_beyond_the_limit_needs_a_repair_on_any_gpu(content, key):
    (step,) = repairs(read(content, BERT), AMPERE)
    assert (edits(step), step.affects) == ({key: 64}, "experiment")


def test_the_example_scripts_lower_the_length_themselves():
    config = read({**TRAINER, "max_seq_length": 100}, BERT)
    assert (describe(config)[0].seq_len, repairs(config, AMPERE)) == (64, [])


def test_only_the_copy_with_the_lower_length_fits(write):
    config = write({**TRAINER, "max_length": 100})
    assert gpufit.estimate(config, gpu="t4").verdict == "unverified"
    assert gpufit.optimize(config, gpu="t4", keep=["seq-len"]).verdict == "unverified"
    result = gpufit.optimize(config, gpu="t4", force=True)
    assert (result.verdict, [(c.key, c.new) for c in result.changes]) == (
        "fits",
        [("max_length", 64)],
    )

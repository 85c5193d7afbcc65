"""A key in a home-made file means what its place and its value say, and not just its name."""

import pytest

from gpufit.core.run import GenericTransformer
from gpufit.planning.levers import batch
from tests.configs import TURING, describe, edits, lower, read, repairs, switch_on

BERT = "google-bert/bert-base-uncased"
BASE = {"batch_size": 4, "max_len": 64}


def traced(content, card="tiny/llama", **values):
    return describe(read(content, card, facts={"model": card, **values}))


def doubts_of(content, **values):
    return [doubt.message for doubt in traced(content, **values)[1].doubts]


@pytest.mark.parametrize(
    "extra",
    [
        {"dtype": "int16"},
        {"dataset": {"dtype": "float16"}},
        {"export": {"fp16": True}},
        {"teacher": {"dtype": "bfloat16"}},
        {"report": {"precision": True}},
    ],
)
def test_what_is_not_the_precision_of_training_is_not_read_as_it(extra):
    assert traced({**BASE, **extra})[0].autocast is None


@pytest.mark.parametrize(
    "extra",
    [
        {"features": {"dtype": "float16"}},
        {"onnx": {"precision": "fp16"}},
        {"faiss": {"use_fp16": True}},
        {"reward_model": {"bf16": True}},
        {"model": {"encoder": {"dtype": "float16"}}},
        {"training": {"attack": {"optimizer": "sgd"}}},
        {"method": "hpo", "hpo": {"optimizer": {"name": "sgd"}}},
        {"baseline": {"gradient_checkpointing": True}},
        {"model": {"lora": {"num_layers": 1}}},
    ],
)
def test_a_saving_in_an_unrelated_block_is_a_doubt_and_is_not_read(extra):
    assert set(read({**BASE, **extra}).keys.stated) == {"micro_batch", "seq_len"}
    assert len(doubts_of({**BASE, **extra})) == 1


@pytest.mark.parametrize(
    "extra",
    [
        {"SOLVER": {"AMP": True}},
        {"trainingArgs": {"fp16": True}},
        {"model": {"init_args": {"dtype": "float16"}}},
        {"train": [{"params": {"amp": True}}]},
        {"MODEL": "TCN", "TCN": {"fp16": True}},
    ],
)
def test_a_saving_in_a_block_about_the_run_is_read(extra):
    assert read({**BASE, **extra}).settings.precision == "amp-fp16"


def test_a_block_that_is_switched_off_saves_nothing():
    assert traced({**BASE, "amp": {"enabled": False, "dtype": "float16"}})[0].autocast is None


def test_a_switch_in_an_unrelated_block_is_edited_only_if_it_is_named():
    content = {**BASE, "mine": {"use_fp16": False}}
    assert switch_on(read(content), "precision") is None
    named = read(content, keys={"precision": "mine.use_fp16"})
    assert edits(switch_on(named, "precision")) == {"mine.use_fp16": True}


def test_the_dtype_of_the_model_is_read_and_that_of_the_data_is_no_doubt():
    run, notes = traced({**BASE, "model": {"dtype": "torch.half"}, "data": {"dtype": "uint8"}})
    assert (run.autocast, notes.doubts) == ("fp16", [])
    assert "Double precision" in doubts_of({**BASE, "dtype": "float64"})[0]


def test_a_dtype_beside_the_switch_is_read_and_repaired():
    config = read({**BASE, "amp": True, "amp_dtype": "bfloat16"})
    assert config.settings.precision == "amp-bf16"
    assert edits(*repairs(config, TURING)) == {"amp_dtype": "float16"}


@pytest.mark.parametrize(
    "extra", [{"probe": {"n_layers": 1}}, {"num_layers": 1}, {"lstm": {"num_layers": 1}}]
)
def test_the_depth_of_something_else_does_not_resize_a_named_model(extra):
    run, notes = traced({**BASE, **extra}, BERT)
    assert run.layers is None
    assert "layers" in notes.doubts[0].message


def test_a_named_model_takes_the_depth_that_is_plainly_its_own():
    assert traced({**BASE, "num_hidden_layers": 3}, BERT)[0].layers == 3
    assert traced({**BASE, "num_hidden_layers": 3, "pretrained": True}, BERT)[0].layers is None
    named = read({**BASE, "depth": 3}, BERT, {"layers": "depth"}, facts={"model": BERT})
    assert describe(named)[0].layers == 3


def test_a_head_is_never_cut_in_place_of_the_model():
    assert lower(read({**BASE, "head": {"num_layers": 6}}), "layers", 2) is None
    assert lower(read({**BASE, "num_layers": 6, "from_scratch": True}), "layers", 2)


def test_the_block_size_of_a_quantizer_is_no_length():
    assert read({"batch_size": 4, "quantization": {"block_size": 64}}).settings.seq_len is None


def test_the_largest_image_size_is_traced():
    sizes = {"batch_size": 4, "data": {"img_size": 96, "crop_size": 80}}
    assert traced(sizes, "tiny/resnet")[0].image_size == 96
    assert traced(sizes, "tiny/resnet", image_size=32)[0].image_size == 32


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({"opt": "momentum"}, "sgd-momentum"),
        ({"optimizer": {"type": "RMSprop", "eps": 0.01}}, "rmsprop"),
        ({"optim": {"_target_": "torch.optim.AdamW", "betas": [0.9, 0.99]}}, "adamw"),
        ({"optimizer": "adam", "weight_decay": 0.01}, "adamw"),
        ({"optimizer": "nadam", "weight_decay": 0.01}, "nadam-coupled"),
        ({"opt": "options/first.yml"}, "adamw"),
    ],
)
def test_the_optimizer_is_found_under_its_other_names(extra, expected):
    run, notes = traced({**BASE, **extra})
    assert (run.optimizer, notes.doubts) == (expected, [])


@pytest.mark.parametrize(("name", "direction"), [("lion", "saves"), ("shampoo", "either")])
def test_an_optimizer_that_is_not_traced_is_a_doubt_with_a_workload_too(name, direction):
    content = {**BASE, "optimizer": name}
    for notes in (traced(content)[1], describe(read(content, workload="net.py:build"))[1]):
        assert [doubt.direction for doubt in notes.doubts] == [direction]


@pytest.mark.parametrize(
    "extra",
    [
        {"loss": "NTXentLoss"},
        {"criterion": {"_target_": "losses.SupConLoss"}},
        {"loss": {"name": "info_nce"}},
        {"model": {"class_path": "tasks.MoCoTask"}},
        {"contrastive": {"temperature": 0.1}},
        {"num_negatives": 7},
    ],
)
def test_a_contrastive_loss_makes_the_batch_part_of_the_experiment(extra):
    step = batch.resize(read({**BASE, "accum_steps": 1, **extra}), 2)
    assert step.affects == "experiment"


@pytest.mark.parametrize(
    "extra",
    [
        {"output_dir": "runs/after_simclr"},
        {"dataset": "contrastive_pairs"},
        {"data": {"type": "hard_negatives"}},
        {"model": "princeton/simcse-base"},
        {"model": "moco_v2.pth"},
        {"num_negatives": 0},
    ],
)
def test_a_path_or_a_dataset_says_nothing_of_the_loss(extra):
    assert batch.resize(read({**BASE, "accum_steps": 1, **extra}), 2).affects == "speed"


@pytest.mark.parametrize("extra", [{"use_ema": True}, {"moe": {"num_experts": 4}}])
@pytest.mark.parametrize("dialect", [{}, {"defaults": []}, {"trainer": {"devices": 1}}])
def test_an_unread_key_that_suggests_memory_is_a_doubt(dialect, extra):
    assert doubts_of({**BASE, **dialect}) == []
    assert len(doubts_of({**BASE, **dialect, **extra})) == 1


def test_other_unread_keys_are_named():
    notes = traced({"train": {**BASE, "shuffle": True}, "comment": "first try"})[1]
    assert notes.assumptions[-1].endswith(": train.shuffle, comment.")


def test_a_size_is_in_doubt_until_the_stand_in_has_it():
    content = {**BASE, "n_layers": 2, "hidden_dim": 128, "data": {"vocab_size": 90000}}
    assert "--set vocab_size=90000" in describe(read(content, hidden_size=128))[1].doubts[0].message
    run, notes = describe(read(content, hidden_size=128, vocab_size=90000))
    assert (run.model, notes.doubts) == (GenericTransformer(128, 2, 512, 90000), [])


def test_the_stand_in_takes_the_dimensions_in_the_models_block():
    content = {**BASE, "model": {"n_layers": 2, "n_heads": 8, "d_ff": 300, "vocab_size": 500}}
    run, notes = describe(read(content, hidden_size=128))
    assert (run.model, notes.doubts) == (GenericTransformer(128, 8, 300, 500), [])
    assert describe(read(content, hidden_size=128, vocab_size=900))[0].model.vocabulary == 900
    assert "--set num_heads=8" in describe(read(content, hidden_size=100))[1].doubts[0].message


def test_of_two_sizes_neither_is_read_and_the_larger_settles_both():
    content = {**BASE, "n_layers": 2, "encoder": {"d_ff": 300}, "decoder": {"d_ff": 900}}
    doubts = [
        describe(read(content, hidden_size=128, facts=facts))[1].doubts
        for facts in ({}, {"ffn_size": 300}, {"ffn_size": 900})
    ]
    assert list(map(len, doubts)) == [2, 1, 0]


def test_the_plain_dialect_doubts_what_its_stand_in_lacks():
    model = {"BATCH_SIZE": 4, "MAX_SEQ_LENGTH": 64, "NUM_LAYERS": 2, "D_MODEL": 64}
    notes = describe(read({"TRANSFORMER_CONFIG": {**model, "NUM_EXPERTS": 8}}))[1]
    assert ["NUM_EXPERTS" in doubt.message for doubt in notes.doubts] == [True]

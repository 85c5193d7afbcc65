"""Ultralytics and kohya."""

import pytest

import gpufit
from gpufit.documents import read_document
from gpufit.planning.levers import batch
from tests.configs import TURING, edits, read, repairs

KOHYA = """\
[model]
pretrained_model_name_or_path = "base"
network_module = "networks.lora"

[training]
train_batch_size = 16
"""
DATASETS = """\
[general]
batch_size = 8

[[datasets]]
batch_size = 16
[[datasets.subsets]]
image_dir = "a"

[[datasets]]
[[datasets.subsets]]
image_dir = "b"
"""


def optimized(path):
    return read_document(gpufit.optimize(path, gpu="4050").output).data


def test_ultralytics_accumulates_by_itself():
    step = batch.resize(read({"imgsz": 640, "batch": 32}), 8)
    assert (edits(step), step.reason) == ({"batch": 8}, "effective batch stays 64")
    assert "normalisation" in step.warnings[0]


def test_ultralytics_keeps_a_batch_above_nbs_and_its_weight_decay():
    step = batch.resize(read({"imgsz": 640, "batch": 128}), 16)
    assert edits(step) == {"batch": 16, "nbs": 128, "weight_decay": 0.001}


@pytest.mark.parametrize("size", [-1, 0.7])
def test_ultralytics_automatic_batch_is_left_to_it(size):
    with pytest.raises(gpufit.GpufitError, match="by itself"):
        read({"imgsz": 640, "batch": size})


def test_kohya_adds_keys_beside_the_batch(write):
    assert optimized(write(KOHYA, "lora.toml"))["training"] == {
        "train_batch_size": 8,
        "gradient_accumulation_steps": 2,
        "gradient_checkpointing": True,
        "mixed_precision": "bf16",
    }


def test_kohya_edits_the_dataset_file_that_overrides_it(write, folder):
    write(DATASETS, "data.toml")
    main = optimized(write(KOHYA + 'dataset_config = "data.toml"\n', "lora.toml"))["training"]
    assert (main["train_batch_size"], main["gradient_accumulation_steps"]) == (16, 2)
    data = read_document(folder / main["dataset_config"]).data
    assert (data["datasets"][0]["batch_size"], data["general"]["batch_size"]) == (8, 4)


def test_a_kohya_dataset_file_alone_gets_no_new_key(write):
    result = gpufit.optimize(write(DATASETS, "data.toml"), gpu="4050")
    assert {(c.key, c.affects) for c in result.changes} == {
        ("datasets.0.batch_size", "experiment"),
        ("general.batch_size", "experiment"),
    }


def test_kohya_fused_backward_forbids_accumulation_and_bf16_is_repaired():
    main = {"train_batch_size": 4, "network_dim": 8, "fused_backward_pass": True}
    config = read({**main, "mixed_precision": "bf16", "full_bf16": True})
    assert batch.resize(config, 2).affects == "experiment"
    assert edits(*repairs(config, TURING)) == {"mixed_precision": "fp16", "full_bf16": False}

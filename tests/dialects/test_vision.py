"""Ultralytics and kohya."""

import pytest

import gpufit
from gpufit.core.hardware import Hardware
from gpufit.documents import read_document
from gpufit.planning.levers import batch
from tests.configs import AMPERE, TURING, describe, edits, read, repairs, switch_on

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


@pytest.mark.parametrize(
    ("extra", "dialect"),
    [
        ({"fused_optimizer_groups": 10}, "kohya"),
        ({"full_bf16": True}, "kohya"),
        ({"train_data_dir": "img", "output_name": "x", "max_train_epochs": 3}, "kohya"),
        ({"cache_latents": True}, "kohya"),
        ({"cache_latents": True, "instance_prompt": "a dog"}, "generic"),
        ({"train_data_dir": "img", "use_8bit_adam": True, "max_train_steps": 9}, "generic"),
        ({"optimizer_type": "adamw"}, "generic"),
    ],
)
def test_a_kohya_fine_tune_is_told_from_the_scripts_of_diffusers(extra, dialect):
    shared = {"pretrained_model_name_or_path": "sd", "train_batch_size": 4, "output_dir": "out"}
    assert read({**shared, **extra}).dialect.name == dialect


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
    assert edits(*repairs(config, TURING)) == {
        "mixed_precision": "fp16",
        "no_half_vae": True,
        "full_bf16": False,
    }


@pytest.mark.parametrize(
    "option", [{"fused_optimizer_groups": 8}, {"blockwise_fused_optimizers": True}]
)
def test_kohya_cannot_accumulate_with_optimizers_that_step_in_the_backward_pass(option):
    step = batch.resize(read({"train_batch_size": 4, "network_dim": 8, **option}), 2)
    assert (edits(step), step.affects) == ({"train_batch_size": 2}, "experiment")


def test_a_kohya_dataset_that_stays_at_one_changes_the_experiment(write):
    write(DATASETS.replace("batch_size = 8", ""), "data.toml")
    main = KOHYA.replace("train_batch_size = 16", 'dataset_config = "data.toml"')
    result = gpufit.optimize(write(main, "lora.toml"), gpu="4050")
    affects = {change.key: change.affects for change in result.changes}
    assert affects["datasets.0.batch_size"] == "experiment"
    assert any("stays at 1" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("extra", "hardware", "is_added"),
    [({}, TURING, True), ({}, AMPERE, False), ({"ae": "flux.safetensors"}, TURING, False)],
)
def test_kohya_keeps_a_vae_that_may_be_sdxls_out_of_fp16(extra, hardware, is_added):
    config = read({"train": {"train_batch_size": 4, "network_dim": 8, **extra}})
    assert ("train.no_half_vae" in edits(switch_on(config, "precision", hardware))) is is_added


def test_kohya_doubts_an_option_in_any_table():
    content = {"train_batch_size": 4, "network_dim": 8, "vae_batch_size": 1}
    notes = describe(read({**content, "any": {"sample_at_first": True}}, workload="n.py:f"))[1]
    assert [("any.sample_at_first" in d.message, d.direction) for d in notes.doubts] == [
        (True, "adds")
    ]


def test_a_resumed_ultralytics_run_gets_no_key_that_it_would_ignore():
    config = read({"imgsz": 640, "batch": 128, "resume": True, "amp": False})
    step = batch.resize(config, 16)
    assert (edits(step), step.reason) == ({"batch": 16}, "effective batch falls from 128 to 64")
    assert switch_on(config, "precision") is None


@pytest.mark.parametrize(
    ("extra", "is_mean"),
    [
        ({"task": "classify"}, True),
        ({"model": "yolo11s-cls.pt"}, True),
        ({"model": "after-cls/best.pt"}, False),
    ],
)
def test_ultralytics_warns_where_a_smaller_batch_scales_the_gradients(extra, is_mean):
    warnings = batch.resize(read({"imgsz": 224, "batch": 32, **extra}), 8).warnings
    assert any("gradients grow" in warning for warning in warnings) is is_mean


@pytest.mark.parametrize(
    ("gpu", "autocast"),
    [("GTX 1660 SUPER", None), ("T600", None), ("T4", "fp16"), ("RTX 2060", "fp16")],
)
def test_ultralytics_turns_amp_off_on_some_gpus(gpu, autocast):
    hardware, content = Hardware((7, 5), gpu), {"imgsz": 640, "batch": 8}
    run = describe(read(content, workload="n.py:f"), hardware)[0]
    assert (run.autocast, run.eval_batch, run.loop.averages_weights) == (autocast, 16, True)
    assert bool(switch_on(read({**content, "amp": False}), "precision", hardware)) == bool(autocast)

"""A trial's config sends every output elsewhere, finds every input, and can still be run."""

import json
import sys
from pathlib import Path

import pytest

import gpufit
from gpufit.config.hints import Hints
from gpufit.dialects.load import load_setup
from gpufit.measure import copies, paths
from gpufit.measure.trial_config import write_trial_config
from gpufit.planning.levers import batch


@pytest.fixture
def private(tmp_path_factory):
    return tmp_path_factory.mktemp("private")


@pytest.fixture
def trial_config(write, private):
    """The config that a trial at a batch of 3 gets, read again with its linked file."""

    def make(content, name=None):
        setup = batch.at_size(load_setup(write(content, name), Hints(), Hints()), 3)
        return load_setup(write_trial_config(setup, private), Hints(), Hints()).config

    return make


def inside(config, folder, *keys):
    return [key for key in keys if Path(config.get(key)).is_relative_to(folder)]


def test_every_output_is_redirected_at_any_depth(trial_config, private):
    outputs = {
        "log_dir": "logs",
        "checkpoint_dir": "checkpoints",
        "save_to": "runs/model.pt",
        "ckpt_path": "ckpt/last.ckpt",
        "model_dir": "trained",
        "best_model_path": "runs/best",
        "results_file": "results.json",
        "outdir": "s3://bucket/run",
        "savePath": "~/model.pt",
        "base_output_dir": "${oc.env:SCRATCH}/run",
    }
    blocks = {"eval": [{"export": {"path": "a.onnx"}}], "paths": {"logs": "logs"}}
    config = trial_config({"batch_size": 8, **outputs, **blocks})
    keys = [*outputs, ("eval", 0, "export", "path"), "paths.logs"]
    assert inside(config, private, *keys) == keys
    assert all(Path(config.get(key)).parent.is_dir() for key in keys)
    assert config.get("log_dir") == config.get("paths.logs") != config.get("checkpoint_dir")


def test_inputs_and_words_stay(trial_config, write):
    write("", "data/spm.model")
    kept = {
        "data_dir": "data",
        "model_file": "spm.model",
        "model_path": "org/model",
        "pretrained_model_dir": "elsewhere",
        "save_strategy": "epoch",
        "save_to": "local",
        "run_name": "gpt/small",
        "log_format": "%(name)s/%(message)s",
        "profile": "a/b",
    }
    assert trial_config({"batch_size": 8, **kept}).data == {"batch_size": 3, **kept}


def test_what_may_be_read_or_written_gets_a_private_copy(trial_config, write):
    files = [write("old", name) for name in ("ckpt/a/last.pt", "m/model.pt", "m/sizes", "out/x")]
    config = trial_config(
        {"batch_size": 8, "checkpoint_dir": "ckpt/", "model_path": "m/model.pt", "out_dir": "out"}
    )
    model = Path(config.get("model_path"))
    for copy in (Path(config.get("checkpoint_dir") + "a/last.pt"), model, model.with_name("sizes")):
        assert copy.read_text() == "old"
        copy.write_text("new")
    assert list(Path(config.get("out_dir")).iterdir()) == []
    assert {file.read_text() for file in files} == {"old"}


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_file_under_any_key_gets_a_copy_among_its_neighbours(trial_config, write):
    files = [write("old", name) for name in ("a/g.pt", "a/j.txt", "a/parts/x", "base.yaml")]
    config = trial_config("batch_size: 8\ntorchscript: &g a/g.pt\nexports: [a/j.txt, *g]\n")
    for key in ("torchscript", ("exports", 0)):
        copy = Path(config.get(key))
        for name in (copy.name, "parts/x", "../base.yaml"):
            assert (copy.parent / name).read_text() == "old"
        copy.write_text("new")
    assert config.get(("exports", 1)) == config.get("torchscript")
    assert {file.read_text() for file in files} == {"old"}


def test_a_file_stays_where_a_copy_could_mislead_or_is_too_large(trial_config, write, monkeypatch):
    monkeypatch.setattr(copies, "LARGEST_FILE_BYTES", 3)
    write("large", "large.bin")
    for name in ("train", "list.txt", "corpus/list.txt", "rows.json"):
        write("old", name)
    kept = {
        "table": "large.bin",
        "mode": "train",
        "corpus": "corpus",
        "index": "list.txt",
        "datasets": [{"path": "rows.json"}],
        "prompt": "A sentence. " * 500,
    }
    assert trial_config({"batch_size": 8, **kept}).data == {"batch_size": 3, **kept}


def test_a_checkpoint_too_large_to_copy_is_read_and_survives(
    search_script, write, folder, monkeypatch
):
    monkeypatch.setattr(paths, "COPIED_BYTES", 2)
    checkpoint = write("old", "ckpt/last.pt")
    code = """
last = os.path.join(config["checkpoint_dir"], "last.pt")
assert open(last).read() == "old"
for path in (last, last + ".2", "notes.txt"):
    torch.save(model.state_dict(), path)
train()
"""
    result = search_script(code, {"batch_size": 4, "checkpoint_dir": "ckpt"}, min=2, max=2)
    assert (list(checkpoint.parent.iterdir()), checkpoint.read_text()) == ([checkpoint], "old")
    assert [warning.rpartition(": ")[2] for warning in result.warnings if "Trials" in warning] == [
        f"{checkpoint.relative_to(folder)}.",
        "notes.txt.",
    ]


def test_an_input_that_is_named_by_way_of_an_output_is_still_found(trial_config, write, private):
    write("", "work/data/x")
    config = trial_config(
        "batch_size: 8\nroot: work\nwork_dir: work\ndata_dir: ${work_dir}/data\nsave_dir: ${root}\n"
    )
    assert (config.get("data_dir"), config.get("root")) == ("work/data", "work")
    assert inside(config, private, "work_dir", "save_dir") == ["work_dir", "save_dir"]


KOHYA = """
[training]
pretrained_model_name_or_path = "sd.safetensors"
network_dim = 8
train_batch_size = 4
output_dir = "out"
logging_dir = "logs"
log_with = "wandb"
[hub]
huggingface_repo_id = "me/lora"
save_state_to_huggingface = true
resume_from_huggingface = true
resume = "me/lora/state"
"""


def test_kohya_neither_uploads_nor_logs(trial_config, private):
    config = trial_config(KOHYA, "train.toml")
    assert not config.data.get("hub")
    assert not config.has("training.log_with")
    assert len(inside(config, private, "training.output_dir", "training.logging_dir")) == 2


TORCHTUNE = """
output_dir: out
batch_size: 4
model: {_component_: torchtune.models.llama3.llama3_8b}
checkpointer: {_component_: torchtune.training.X, checkpoint_dir: /weights, output_dir: out}
teacher_checkpointer: {checkpoint_dir: /teacher}
metric_logger: {_component_: torchtune.training.metric_logging.WandBLogger, project: mine}
"""
LITGPT = """
checkpoint_dir: checkpoints/org/model
logger_name: wandb
precision: bf16-true
train: {global_batch_size: 8, micro_batch_size: 4, lr_warmup_steps: 1}
eval: {interval: 100}
"""
AXOLOTL = """
base_model: org/model
micro_batch_size: 4
sequence_len: 128
wandb_project: mine
mlflow_experiment_name: mine
hub_model_id: me/model
push_dataset_to_hub: me
use_tensorboard: true
"""
LLAMA_FACTORY = """
model_name_or_path: org/model
stage: sft
do_train: true
finetuning_type: lora
template: llama3
per_device_train_batch_size: 4
report_to: wandb
use_swanlab: true
"""
LIGHTNING = """
seed_everything: 1
ckpt_path: last
trainer:
  logger: {class_path: lightning.pytorch.loggers.CSVLogger, init_args: {save_dir: logs}}
  callbacks:
  - {class_path: ModelCheckpoint, init_args: {dirpath: best, filename: "{epoch}"}}
data: {batch_size: 4}
"""
NEMO = """
trainer: {devices: 1}
model: {train_ds: {batch_size: 4, manifest_filepath: train.json}}
exp_manager: {exp_dir: null, create_mlflow_logger: true, resume_if_exists: true}
"""


@pytest.mark.parametrize(
    ("text", "outputs", "values"),
    [
        (
            TORCHTUNE,
            ["output_dir", "checkpointer.output_dir", "metric_logger.log_dir"],
            {
                "checkpointer.checkpoint_dir": "/weights",
                "teacher_checkpointer.checkpoint_dir": "/teacher",
                "metric_logger._component_": "torchtune.training.metric_logging.DiskLogger",
            },
        ),
        (LITGPT, ["out_dir"], {"checkpoint_dir": "checkpoints/org/model", "logger_name": "csv"}),
        (
            AXOLOTL,
            ["output_dir"],
            {"use_tensorboard": False}
            | dict.fromkeys(["wandb_project", "mlflow_experiment_name", "push_dataset_to_hub"]),
        ),
        (LLAMA_FACTORY, ["output_dir"], {"report_to": "none", "use_swanlab": False}),
        (
            LIGHTNING,
            [
                "trainer.default_root_dir",
                "trainer.logger.init_args.save_dir",
                ("trainer", "callbacks", 0, "init_args", "dirpath"),
            ],
            {"ckpt_path": None, ("trainer", "callbacks", 0, "init_args", "filename"): "{epoch}"},
        ),
        (
            NEMO,
            ["exp_manager.exp_dir"],
            {"exp_manager.create_mlflow_logger": False, "exp_manager.resume_if_exists": False},
        ),
        ("model: yolov8n.pt\ndata: coco.yaml\nimgsz: 64\nbatch: 4\n", ["project"], {"save": False}),
        ("defaults: [{logger: a/b}]\nbatch_size: 4\n", ["hydra.run.dir"], {}),
    ],
    ids="torchtune litgpt axolotl llamafactory lightning nemo ultralytics hydra".split(),
)
def test_each_frameworks_own_keys(trial_config, private, text, outputs, values):
    config = trial_config(text)
    assert inside(config, private, *outputs) == outputs
    assert {key: config.get(key) for key in values} == values


def test_a_linked_deepspeed_file_keeps_its_equation_and_logs_nowhere(trial_config, write, private):
    linked = {
        "train_batch_size": 8 * 4 * 2,  # on two GPUs
        "train_micro_batch_size_per_gpu": 8,
        "gradient_accumulation_steps": 4,
        "csv_monitor": {"enabled": True, "output_path": "monitor/"},
        "wandb": {"enabled": True},
    }
    original = write(linked, "ds.json")
    trainer = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 4}
    config = trial_config({**trainer, "deepspeed": "ds.json"})
    assert [config.get(("deepspeed", key)) for key in list(linked)[:3]] == [3 * 2 * 2, 3, 2]
    assert config.get("deepspeed.wandb.enabled") is False
    assert inside(config, private, "deepspeed.csv_monitor.output_path")
    assert json.loads(original.read_text()) == linked


@pytest.mark.skipif(sys.platform == "win32", reason="the launcher is a shell script")
@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"train_micro_batch_size_per_gpu": 8}, {"train_micro_batch_size_per_gpu": 3}),
        ({"gradient_accumulation_steps": 2}, {"gradient_accumulation_steps": 2}),
    ],
)
def test_a_total_batch_is_shared_among_the_launchers_ranks(write, folder, stated, expected):
    launcher = write('#!/bin/sh\ncp "$3" seen.json\nexit 1\n', "deepspeed")
    launcher.chmod(0o755)
    config = write({"train_batch_size": 64, **stated, "zero_optimization": {}})
    options = gpufit.SearchOptions(run=[str(launcher), "--num_gpus", "4", "{config}"], start=3)
    with pytest.raises(gpufit.EstimateError, match="at batch 3,"):
        gpufit.search(config, options, device="cpu")
    seen = json.loads((folder / "seen.json").read_text())
    assert seen == {"train_batch_size": 3 * 2 * 4, **expected, "zero_optimization": {}}


def test_a_script_gets_its_outputs_redirected_and_resumes_nothing(trial_config, private):
    flags = "--per_device_train_batch_size 8 --output_dir $OUT --resume_from_checkpoint $OUT/last"
    config = trial_config(f"OUT=out\npython train.py {flags} --push_to_hub\n", "run.sh")
    assert inside(config, private, "output_dir") == ["output_dir"]
    assert (config.get("per_device_train_batch_size"), config.get("push_to_hub")) == (3, False)
    assert "resume" not in config.document.text

"""Past a limit comes a quick refusal, and short of it an answer."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

import gpufit
from gpufit.core.errors import GpufitError
from gpufit.core.run import Run
from gpufit.estimation import estimator
from gpufit.estimation.trace import Kernels
from tests.model_configs import MODELS, model

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs rlimits, pipes or /dev/zero")

# Too little memory to import torch, so a refusal has to come before any worker.
CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
runpy.run_module("gpufit", run_name="__main__")
"""
LLAMA = MODELS["tiny/llama"]
TRAINER = "model_name_or_path: m\nper_device_train_batch_size: 8\nblock_size: 64\n"
AXOLOTL = "base_model: m\nmicro_batch_size: 1\nsequence_len: 64\n"
PLAIN = "TRANSFORMER_CONFIG:\n  BATCH_SIZE: 8\n  NUM_LAYERS: 2\n  D_MODEL: 64\n"
LITGPT = "model_name: m\ntrain:\n  micro_batch_size: 1\n  global_batch_size: 1\n  max_tokens: 9\n"
GPU = "total_mib: 6144\ncapability: 8.6\n"


def doubling(form):
    return "a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {form % (n, n)}\n" for n in range(40))


def repeating(anchor, use):
    return f"batch_size: 8\nlong: {anchor}{'x' * 50_000}\nuses:\n" + f"- {use}\n" * 500


def refusal(*arguments):
    command = [sys.executable, "-c", CAPPED, *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2, done.stdout + done.stderr
    error = json.loads(done.stdout)["error"]
    assert error["hint"]
    return f"{os.path.basename(error['file'] or '')}:{error['line']}: {error['message']}"  # noqa: PTH119


@posix_only
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.yaml": repeating("&a ", "*a")}, "train.yaml:404: aliases expand to more than 20,"),
        ({"train.yaml": repeating("", "${long}")}, "train.yaml:404: references expand"),
        ({"gpu.yaml": doubling("[*a%d, *a%d]")}, "gpu.yaml:19: cannot parse this profile: aliases"),
        ({"gpu.yaml": doubling("{<<: [*a%d, *a%d]}")}, "aliases expand to more than 1,000,000"),
        ({"gpu.yaml": "[" * 5000}, "nested more than 100"),
        ({"m/config.json": "[" * 5000}, "config.json:None: values are nested more than 100"),
        ({"train.yaml": TRAINER + "deepspeed: ds.json", "ds.json": "[" * 5000}, "ds.json:1: val"),
        (
            {"train.yaml": PLAIN.replace(": 2", ": 900000000")},
            "train.yaml:3: TRANSFORMER_CONFIG.NUM_LAYERS is 900,000,000, above gpufit's limit of",
        ),
        (
            {"m/config.json": json.dumps(LLAMA | {"num_hidden_layers": 10**9}, indent=1)},
            "config.json:3: num_hidden_layers is 1,000,000,000, above gpufit's limit of 512",
        ),
    ],
    ids=lambda case: case[-30:] if isinstance(case, str) else "",
)
def test_a_refusal_takes_little_memory_and_time(write, files, expected):
    usual = {"train.yaml": TRAINER, "gpu.yaml": GPU, "m/config.json": json.dumps(LLAMA)}
    for name, text in (usual | files).items():
        write(text, name)
    assert expected in refusal("estimate", "train.yaml", "--gpu", "gpu.yaml")


@posix_only
@pytest.mark.parametrize("name", ["train.yaml", "gpu.yaml", "pyproject.toml"])
def test_an_endless_file_is_refused(write, folder, name):
    write(TRAINER)
    write(GPU, "gpu.yaml")
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to("/dev/zero")
    found = refusal("estimate", "train.yaml", "--gpu", "gpu.yaml")
    assert found.startswith(f"{name}:None: the file is larger than 4 MiB")


@posix_only
def test_a_pipe_waits_for_a_slow_writer_but_not_for_none(folder, monkeypatch):
    monkeypatch.setattr("gpufit.documents.reading.PIPE_WAIT_SECONDS", 0.01)
    slow = ["sh", "-c", "sleep 0.2; echo 'batch_size: 8'"]
    with subprocess.Popen(slow, stdout=subprocess.PIPE) as writer:
        read = gpufit.inspect(f"/dev/fd/{writer.stdout.fileno()}")
    assert read.settings["micro_batch"].value == 8
    os.mkfifo("pipe.yaml")
    with pytest.raises(GpufitError, match="a pipe that nothing writes to"):
        gpufit.inspect("pipe.yaml")


def test_a_models_file_has_a_limit_on_size(write):
    with write(LLAMA, "m/config.json").open("ab") as file:
        file.truncate(33 * 2**20)
    with pytest.raises(GpufitError, match=r"config\.json: the file is larger than 32 MiB"):
        gpufit.estimate(write(TRAINER), target_vram=5500)


@pytest.mark.parametrize(
    ("text", "card", "values", "expected"),
    [
        (TRAINER.replace("64", "5000000"), {}, {}, "yaml:3: block_size is 5,000,000"),
        (TRAINER.replace("8", "20000000"), {}, {}, "yaml:2: per_device_train_batch_size is 20,"),
        (TRAINER.replace("8", "1000000").replace("64", "1000000"), {}, {}, "yaml:2: batch x sam"),
        (TRAINER + "use_peft: true\nlora_r: 70000", {}, {}, "yaml:5: lora_r is 70,000"),
        (PLAIN, {}, {"vocab_size": 10**8}, "--set vocab_size is 100,000,000"),
        (PLAIN.replace("64", "999999937"), {}, {}, "yaml:4: TRANSFORMER_CONFIG.D_MODEL is 999,"),
        (AXOLOTL + "overrides_of_model_config:\n  n_layer: 600", {}, {}, "yaml:5: overrides_of"),
        (LITGPT + "model_config:\n  n_layer: 600", {}, {}, "yaml:7: model_config.n_layer is 600"),
        (TRAINER, {"text_config": {"n_head": 5000}}, {}, "json:10: text_config.n_head is 5,000"),
        (TRAINER, {"depths": [300, 300]}, {}, "json:9: depths is 600"),
        (TRAINER, {"num_decoder_layers": 10**99}, {}, "num_decoder_layers is over 30 digits"),
        (TRAINER, {"num_local_experts": 10**6}, {}, "num_local_experts is 1,000,000"),
        (TRAINER, {"attention_types": [[["global"], 10**9]]}, {}, "attention_types is 1,000,"),
        (TRAINER, {"num_labels": 10**9}, {}, "num_labels is 1,000,000,000"),
        (TRAINER, {"image_size": 5000}, {"task": "image-classification"}, "json:9: image_size"),
    ],
    ids=lambda case: case[:25] if isinstance(case, str) and "\n" not in case else "",
)
def test_a_dimension_past_its_limit_is_named_with_its_place(write, text, card, values, expected):
    write(LLAMA | card, "m/config.json")
    with pytest.raises(GpufitError, match="above gpufit's limit") as caught:
        gpufit.estimate(write(text), values=values, target_vram=5500)
    assert expected in str(caught.value)
    assert caught.value.exit_code == 2


def test_the_rules_need_no_model_and_so_have_no_limit_on_it(write):
    path = write(PLAIN.replace(": 2", ": 900000000"))
    result = gpufit.optimize(path, strategy="rules", target_vram=5000)
    assert ("TRANSFORMER_CONFIG.NUM_LAYERS", 6) in [(c.key, c.new) for c in result.changes]


def test_a_step_with_too_many_samples_to_divide_is_refused(write):
    path = write("batch_size: 1000000000\ngrad_accum_steps: 999999999\n")
    with pytest.raises(GpufitError, match="the effective batch is 999,"):
        gpufit.optimize(path, strategy="rules", target_vram=5000)


def test_labels_and_positions_of_layers_are_no_dimensions(write, tracer):
    card = LLAMA | {"label2id": {"blocks": 9000}, "moe_layers": list(range(90))}
    write(card, "m/config.json")
    assert gpufit.estimate(write(TRAINER), target_vram=5500).verdict == "fits"


def test_a_huge_batch_is_divided_without_being_built(write, tracer):
    text = PLAIN.replace(": 8", ": 16777216") + "  MAX_SEQ_LENGTH: 2048\n  GRAD_ACCUM_STEPS: 1\n"
    result = gpufit.optimize(write(text), target_vram=5500, keep=["precision", "checkpointing"])
    batch, accumulation = (change.new for change in result.changes)
    assert (result.verdict, batch * accumulation) == ("fits", 16777216)


@pytest.mark.parametrize(("head", "most"), [("model", 1), ("fused", 1.5)])
def test_a_derived_batch_needs_no_less_than_a_traced_one(tracer, monkeypatch, head, most):
    run = replace(Run(model("tiny/llama"), "causal-lm", 50, seq_len=64, padded=False), head=head)

    def allocated():
        kernels = Kernels.of((8, 6), flash=True)
        return estimator.Estimator(tracer.take).footprint(run, kernels, 0).allocated_bytes

    traced = allocated()
    monkeypatch.setattr(estimator, "MOST_TRACED_TOKENS", 16 * 64)
    assert traced <= allocated() <= traced * most


def test_a_model_with_no_end_of_modules_is_stopped(cli, write):
    code = (
        "import torch\nfrom gpufit.virtual_cuda import limits\nlimits.MOST_MODULES = 99\n"
        "def make(config):\n    model = torch.nn.ModuleList()\n"
        "    while True:\n        model.append(torch.nn.ReLU())\n"
    )
    workload = f"{write(code, 'endless.py')}:make"
    result = cli("estimate", "translator.yaml", "--workload", workload, "--json", status=2)
    assert "more than 99 modules" in result["error"]["message"]

"""Each source of trials, with real processes on the CPU.

`pytest -m exhaustive` scans for the same answers, size by size.
"""

import sys
from itertools import count

import pytest
import torch

import gpufit
from gpufit.documents import read_document
from tests.api.test_workloads import LIGHTNING
from tests.fake_nvml.fixture import RTX_4050, build

TRANSLATOR = """
model: {vocab_size: 2000, hidden_size: 32, num_layers: 1}
data: {max_length: 128}
train: {batch_size: 64, grad_accum_steps: 1}
"""
LLAMA = {"model_name_or_path": "tiny/llama", "per_device_train_batch_size": 8, "block_size": 256}
TRAINER_SCRIPT = """
import sys, torch, transformers as hf
(arguments,) = hf.HfArgumentParser(hf.TrainingArguments).parse_json_file(sys.argv[1])
sizes = dict(vocab_size=4000, n_embd=32, n_layer=1, n_head=2)
ids = torch.ones(128, dtype=torch.long)
data = [{"input_ids": ids, "labels": ids}] * 4000
hf.Trainer(hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)), arguments, train_dataset=data).train()
"""
# The second rank's samples are twice the size of the first's.
TWO_RANKS = """
import json, sys, torch
torch.distributed.init_process_group("gloo")
size = json.load(open(sys.argv[1]))["batch_size"]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
optimizer = torch.optim.SGD(model.parameters())
while True:
    model(torch.zeros(size, 1024 * (1 + torch.distributed.get_rank()), 256)).sum().backward()
    optimizer.step()
"""


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.exhaustive)], ids=["", "scan"])
def largest(request):
    """The largest batch by an exact search, or else by trying each size in turn."""

    def find(config, mib, run=None, **arguments):
        def search(**options):
            chosen = gpufit.SearchOptions(run=run, threshold=0, **options)
            return gpufit.search(config, chosen, device="cpu", target_vram=mib, **arguments)

        if request.param:
            return next(n for n in count() if not search(min=n + 1, max=n + 1, start=n + 1).batch)
        result = search()
        assert (result.ending, result.basis) == ("bracketed", "measured")
        assert "nothing about any GPU" in " ".join(result.warnings)
        return result.batch

    return find


def test_the_lstm_example(largest, write):
    assert largest(write(TRANSLATOR), 14, workload="workloads:translator") == 3


def test_a_transformers_config(largest, write):
    assert largest(write(LLAMA), 50) == 2


def test_a_lightning_module(largest, write):
    module = write(LIGHTNING.replace("(size, width)", "(size, 4096, width)"), "module.py")
    config = write("trainer: {accelerator: cpu}\nmodel: {width: 64}\ndata: {batch_size: 64}")
    assert largest(config, 20, workload=f"{module}:make") == 3


def test_an_unmodified_trainer_script(largest, write, folder):
    config = write({"output_dir": "out", "per_device_train_batch_size": 64, "use_cpu": True})
    run = [sys.executable, str(write(TRAINER_SCRIPT, "train.py")), "{config}"]
    assert largest(config, 26, run) == 3
    assert not (folder / "out").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="torchrun needs libuv, which torch lacks there")
def test_the_worst_of_two_ranks_under_torchrun(largest, write):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    run = [*launcher, str(write(TWO_RANKS, "train.py")), "{config}"]
    assert largest(write({"batch_size": 64}), 15, run) == 3


def test_evaluation_takes_a_larger_batch_and_ddp_a_higher_peak(write):
    def search(**options):
        chosen = gpufit.SearchOptions(**options)
        arguments = {"device": "cpu", "target_vram": 14, "workload": "workloads:translator"}
        return gpufit.search(write(TRANSLATOR), chosen, **arguments)

    assert search(stage="eval", start=4, max=4).batch == 4
    plain, ddp = (
        search(min=2, max=2, start=2, ddp=ddp).trials[0].peak_mib for ddp in (False, True)
    )
    assert ddp - plain == pytest.approx(4 * (2000 * 32 * 3 + 17000) / 2**20, rel=0.1)


def test_optimize_goes_on_to_the_next_lever_when_batch_1_fails(write):
    config = write(TRANSLATOR.replace("128", "256").replace("64", "1"))
    result = gpufit.optimize(
        config,
        search=gpufit.SearchOptions(),
        device="cpu",
        target_vram=8,
        workload="workloads:translator",
    )
    assert (result.verdict, result.basis) == ("fits", "measured")
    assert [(change.lever, change.new) for change in result.changes] == [("seq-len", 192)]


SPEECH = """
import gpufit, torch
from gpufit import inputs

class Recogniser(torch.nn.Conv1d):
    def forward(self, audio, lengths, text, mask, scale):
        assert lengths.max() == audio.shape[1] and mask.all() and mask.shape == text.shape
        return super().forward(audio[:, None]).tanh().sum() * scale

def make(config):
    audio, text = inputs.audio(16000), inputs.tokens(12, output=True)
    batch = inputs.Batch(
        audio=audio, lengths=inputs.lengths(audio), text=text, mask=inputs.mask(text),
        scale=inputs.constant(2),
    )
    return Recogniser(1, 64, 1), batch
"""
NEMO = "trainer: {}\nmodel:\n  train_ds:\n    use_lhotse: true\n    batch_duration: 360\n"


def test_buckets_from_traces_are_written_into_a_lhotse_config(write, tracer):
    workload = f"{write(SPEECH, 'asr.py')}:make"
    result = gpufit.optimize(
        write(NEMO), gpu="4050", workload=workload, buckets="5,10,20", sample_rate=16000
    )
    assert (result.verdict, result.basis) == ("fits", "traced")
    assert {change.affects for change in result.changes} == {"experiment"}
    data = read_document(result.output).data["model"]["train_ds"]
    assert (data["bucket_duration_bins"], data["max_duration"], data["max_tps"]) == (
        [5, 10, 20],
        20,
        12,
    )
    assert data["batch_duration"] is None
    seconds = [b * s for b, s in zip(data["bucket_batch_size"], [5, 10, 20], strict=True)]
    assert min(seconds) > 0.9 * max(seconds)


def test_buckets_are_measured_where_there_is_a_device(cli, write):
    options = [
        "--workload",
        f"{write(SPEECH, 'asr.py')}:make",
        "--device",
        "cpu",
        "--target-vram",
        40,
    ]
    result = cli(
        "search", write(NEMO), *options, "--buckets", "1,2", "--sample-rate", 8000, "--json"
    )
    assert result["basis"] == "measured"
    assert [(bucket["input"], bucket["batch"]) for bucket in result["buckets"]] == [(1, 10), (2, 5)]


def test_without_a_gpu_the_cpu_is_offered_and_never_assumed(cli):
    assert "--device cpu" in cli("search", "gpt2.yaml", status=3).stderr
    assert (
        "nothing about a GPU"
        in cli("search", "gpt2.yaml", "--device", "cpu", "--gpu", "t4", status=2).stderr
    )


def test_a_trial_is_pinned_to_its_gpu_and_must_train_on_it(cli, command, write, tmp_path_factory):
    env = {**build(tmp_path_factory.mktemp("nvml")), "FAKE_NVML": f"{RTX_4050};{RTX_4050}"}
    code = "assert os.environ['CUDA_VISIBLE_DEVICES'] == '1'\ntrain()"
    options = ["--run", " ".join(command(code)), "--device", 1, "--start", 2]  # no virtual guess
    # Importing Lightning sets the second, with which a CUDA build would believe the stand-in.
    env |= {"CUDA_VISIBLE_DEVICES": None, "PYTORCH_NVML_BASED_CUDA_CHECK": None}
    assert (
        "without the GPU"
        in cli("search", write({"batch_size": 2}), *options, env=env, status=3).stderr
    )


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="it needs a torch without CUDA")
def test_a_torch_without_cuda_is_named(cli, write, tmp_path_factory):
    env = {**build(tmp_path_factory.mktemp("nvml")), "FAKE_NVML": RTX_4050}
    done = cli(
        "search", write(LLAMA), "--start", 2, env={**env, "CUDA_VISIBLE_DEVICES": "0"}, status=3
    )
    assert "Install a CUDA build" in done.stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--buckets", "900000000"], "limit of 4,194,304"),
        (["--buckets", "8", "--run", "python train.py {config}"], "--buckets goes with none"),
    ],
)
def test_buckets_that_cannot_be_are_refused(cli, options, expected):
    assert expected in cli("search", "config.json", "--gpu", "t4", *options, status=2).stderr

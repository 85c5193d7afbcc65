"""Models are made, loaded and saved without their weights. A program's assertions fail its run."""

import json
import time
from dataclasses import asdict
from textwrap import dedent

import numpy as np
import pytest
from safetensors.numpy import save_file

from gpufit.measure.virtual import hub
from gpufit.measure.virtual.hub import Answer, HubBroker, Request
from tests.model_configs import MODELS
from tests.virtual_gpu.hub import TOKEN, serving
from tests.virtual_gpu.programs import programs

IMPORTS = """
import copy, gc, os, pathlib, resource, tempfile, huggingface_hub, peft, safetensors.torch
import transformers.models.llama.modeling_llama
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

load = AutoModelForCausalLM.from_pretrained

def ram_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

def disk_mib():
    return sum(path.stat().st_size for path in pathlib.Path().rglob("*")) >> 20

def fails(call):
    try:
        call()
    except Exception as error:
        return str(error)
    return ""
"""
ONE_STEP = """
model = mlp(8)
train(model, lambda: model(rand(8)).sum())
"""

LLAMA = MODELS["tiny/llama"]
FOUR_BITS = {
    "quant_method": "bitsandbytes",
    "load_in_4bit": True,
    "bnb_4bit_use_double_quant": True,
}
# As many weights as Llama 3 70B has, in two layers, since each takes time to build.
HUGE = {**LLAMA, "hidden_size": 8192, "intermediate_size": 1376256, "num_hidden_layers": 2}
CONFIGS = {
    "huge": {**HUGE, "vocab_size": 128256, "num_attention_heads": 64, "torch_dtype": "bfloat16"},
    "tied": {**LLAMA, "tie_word_embeddings": True},
    "gated": LLAMA,
    "pickled": LLAMA,
    "stored-4-bits": {**LLAMA, "torch_dtype": "float16", "quantization_config": FOUR_BITS},
    "experts": {**LLAMA, "model_type": "mixtral", "num_local_experts": 4},
    "flan": {**MODELS["tiny/t5"], "tie_word_embeddings": False},
}
WORDS = {"type": "WordLevel", "vocab": {"?": 0, "good": 1, "day": 2}, "unk_token": "?"}
TOKENIZER = {"model": WORDS, "pre_tokenizer": {"type": "Whitespace"}, "added_tokens": []}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The hub's repositories, and beside them a cache and a dataset."""
    root = tmp_path_factory.mktemp("files")
    org = root / "hub" / "org"
    for name, config in CONFIGS.items():
        put(org / name / "config.json", config)
    put(org / "pickled/pytorch_model.bin", "weights")
    put(org / "tied/generation_config.json", {"max_length": 77})
    put(org / "tied/tokenizer.json", TOKENIZER)
    put(org / "tied/tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})
    table = np.ones((2000, 128), np.float16)
    weights = {"model.embed_tokens.weight": table, "lm_head.weight": table}
    save_file(weights, org / "tied/model.safetensors", {"format": "pt"})
    save_file({"x": np.arange(1 << 16), "y": np.ones(3, np.int8)}, root / "data.safetensors")
    put(root / "cache/models--org--cached/refs/main", "a" * 40)
    put(root / "cache/models--org--cached/snapshots" / ("a" * 40) / "config.json", LLAMA)
    return root


@pytest.fixture(scope="module")
def server(files):
    with serving(files / "hub") as server, pytest.MonkeyPatch.context() as patch:
        patch.delenv("HF_HUB_OFFLINE")
        patch.setenv("HF_ENDPOINT", server.url)
        patch.setenv("HF_TOKEN", TOKEN)
        patch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture(scope="module")
def run(files, server, tmp_path_factory):
    import torch

    torch.save({"x": torch.arange(1 << 24, dtype=torch.int32)}, files / "data.pt")
    opening = f"os.chdir(tempfile.mkdtemp()); files = pathlib.Path({str(files)!r})\n"
    with programs(tmp_path_factory.mktemp("programs"), IMPORTS, gpu="h200") as run:
        yield lambda source: run(opening + dedent(source) + ONE_STEP)


def test_a_70b_model_takes_neither_ram_nor_disk(run):
    answer = run("""
        model = load("org/huge", torch_dtype="auto")
        assert model.dtype == torch.bfloat16 and model.num_parameters() > 70e9
        other = copy.deepcopy(model.float()).half()
        other.load_state_dict(copy.deepcopy(model.state_dict()))
        assert next(iter(DataLoader([7], num_workers=1))) == 7  # Linux lets it fork
        other.save_pretrained("saved")
        torch.save(model.state_dict(), "model.pt")
        model = AutoModelForCausalLM.from_config(model.config)
        model.load_state_dict(torch.load("model.pt"))
        model = peft.get_peft_model(model, peft.LoraConfig(r=256, target_modules="all-linear"))
        model.merge_and_unload().resize_token_embeddings(128300, mean_resizing=False)

        model = load("saved", torch_dtype="auto", device_map={"": 0})
        assert model.dtype == torch.float16
        assert 0 <= torch.cuda.memory_allocated() - 2 * model.num_parameters() < 1 << 20
        model.save_pretrained("from the GPU")
        model.cpu()
        model = load("org/huge", quantization_config=BitsAndBytesConfig(load_in_4bit=True))
        assert 35e9 < torch.cuda.memory_allocated() < 45e9
        model.save_pretrained("quantized")
        assert ram_mib() < 2048 and disk_mib() < 20, (ram_mib(), disk_mib())
    """)
    assert answer.notes.count("weights were neither downloaded nor read") == 1


def test_a_hand_written_model_is_never_initialised_and_data_is(run):
    run("""
        class Noise(torch.utils.data.Dataset):
            def __init__(self):
                self.x = torch.randn(5000, 1000), torch.empty(5000, 1000).uniform_(-2, 2)

        class Net(nn.Module):
            def __init__(self, n=1 << 17):  # each matrix has 64 GiB
                super().__init__()
                self.a = nn.Parameter(torch.randn(n, n) * 0.02)
                self.b = nn.Parameter(nn.init.xavier_uniform_(torch.empty(n, n)))
                self.c = nn.Parameter(torch.zeros(n, n))
                self.layer = nn.Linear(n, n)
                self.data = Noise()

        net, before = Net(), ram_mib()
        for name in "orthogonal_ trunc_normal_ kaiming_normal_ eye_ ones_ zeros_".split():
            getattr(nn.init, name)(net.layer.weight)
        net.c.data.normal_().mul_(2)
        assert torch.cat([net.a.data, net.b.data.T.contiguous()]).shape == (1 << 18, 1 << 17)
        assert net.to(torch.bfloat16).a.dtype == torch.bfloat16 and ram_mib() < before + 100
        assert all(x.std() > 0.9 for x in net.data.x) and torch.randn(5000, 1000).std() > 0.9
    """)


def test_the_functions_that_are_replaced_work_as_before(run):
    run("""
        import pickle

        class Own:
            __torch_function__ = classmethod(lambda cls, function, *_, **__: function)

        assert torch.stack([Own(), Own()]) is torch.stack
        assert torch.zeros_like(Own()) is torch.zeros_like
        assert pickle.loads(pickle.dumps(torch.cat)) is torch.cat
        with torch.device("cuda"):
            assert torch.empty(3).is_cuda and torch.zeros(size=[3]).is_cuda
        assert nn.LazyLinear(4).half().to(torch.float).cpu().weight.dtype == torch.float
        layer = torch.jit.script(nn.LSTMCell(2, 3))  # which calls torch.zeros
        assert layer(torch.ones(1, 2))[0].shape == (1, 3)
        wide = nn.Linear(256, 256)
        (wide.weight * 2).double().sum().backward()
        assert (wide.weight.grad == 2).all()
    """)


def test_saved_files_keep_data_sharing_and_devices(run):
    run("""
        before = ram_mib()
        assert torch.load(files / "data.pt")["x"][-1] == (1 << 24) - 1 and ram_mib() < before + 32
        data = safetensors.torch.load_file(files / "data.safetensors")
        assert data["x"].add_(1).equal(torch.arange(1, 1 + (1 << 16))) and data["y"].sum() == 3

        torch.save(torch.ones(1 << 23), "own.pt")
        ones = torch.load("own.pt")
        open("own.pt", "wb").close()
        assert ones.sum() == 1 << 23

        weight = nn.Linear(4096, 4096).cuda().weight.data
        state = {"a": weight, "b": weight.T, "ids": data["x"].cuda()}
        torch.save(state, "state.pt")
        for device in (None, "cpu"):
            a, b, ids = torch.load("state.pt", map_location=device).values()
            assert a.device.type == (device or "cuda") and b.stride() == (1, 4096)
            assert a.data_ptr() == b.data_ptr() and ids[-1].item() == 1 << 16
        safetensors.torch.save_file({"a": weight, **data}, "mixed.safetensors", {"step": "3"})
        with safetensors.safe_open("mixed.safetensors", "pt", device="cuda") as file:
            assert file.metadata() == {"step": "3"} and file.get_tensor("x")[-1].item() == 1 << 16
            assert file.get_slice("a")[:5].shape == (5, 4096) and file.get_tensor("a").is_cuda
        assert disk_mib() < 2

        pathlib.Path("cut").write_bytes((files / "data.safetensors").read_bytes()[:-9])
        assert "header" in fails(lambda: safetensors.torch.load_file("cut"))

        state = torch.hub.load_state_dict_from_url(os.environ["HF_ENDPOINT"] + "/resnet.pth")
        del state["model"]["fc.weight"]
        mlp().load_state_dict({key[7:]: value for key, value in state.items()})
        assert "resnet.pth, which gpufit does not download" in fails(lambda: state["fc.bias"])
    """)


def test_a_model_comes_from_the_hub_with_a_header_for_its_weights(run, server, files):
    run("""
        assert AutoTokenizer.from_pretrained("org/tied")("good day").input_ids == [1, 2]
        for name in ("org/tied", files / "hub/org/tied"):
            model = load(name, torch_dtype="auto", device_map={"": 0})
            assert model.dtype == torch.float16  # which only the header tells
            assert model.lm_head.weight is model.model.embed_tokens.weight
            assert model.generation_config.max_length == 77
        folder = str(files / "hub/org/gated")
        for name in ("org/gated", "org/pickled", "tiny/llama", "llama", folder):
            model, report = load(name, num_hidden_layers=3, output_loading_info=True)
            assert len(model.model.layers) == 3 and not any(report.values())
            assert model.name_or_path == model.config._name_or_path == name
        load("org/cached", cache_dir=files / "cache")

        assert "tokenizer.json" in huggingface_hub.list_repo_files("org/tied")
        assert len(huggingface_hub.model_info("org/tied").siblings) == 5
        assert huggingface_hub.try_to_load_from_cache("tiny/llama", "config.json")
        assert huggingface_hub.hf_hub_download("org/tied", "config.json", subfolder=".")
        folder = huggingface_hub.snapshot_download("org/tied", local_dir="copy")
        weights = safetensors.torch.load_file(f"{folder}/model.safetensors")
        assert weights["lm_head.weight"].shape == (2000, 128)
    """)
    assert max(size for name, size in server.sent if name.endswith(".safetensors")) < 300
    assert not any(name.endswith(".bin") for name, _ in server.sent)
    assert len(set(server.sent)) == len(server.sent)
    assert [path.name for path in (files / "cache").iterdir()] == ["models--org--cached"]


def test_the_config_decides_what_a_checkpoint_holds(run):
    run("""
        def layout(name, **options):
            model = load(name, device_map={"": 0}, torch_dtype=torch.float16, **options)
            weights = model.state_dict().items()
            return {key: (one.dtype, one.shape) for key, one in weights if "quant_state" not in key}

        quantization = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True)
        assert layout("org/stored-4-bits") == layout("org/gated", quantization_config=quantization)
        model, report = load("org/experts", output_loading_info=True)
        assert not any(report.values())
        for name, is_tied in (("org/flan", False), ("tiny/t5", True)):
            model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
            assert (model.lm_head.weight is model.shared.weight) == is_tied

        peft.LoraConfig(base_model_name_or_path="tiny/llama", r=256).save_pretrained("config")
        peft.PeftModel.from_pretrained(load("tiny/llama"), "config").save_pretrained("adapter")
        model = transformers.LlamaForCausalLM.from_pretrained("adapter")
        assert model.model.layers[0].self_attn.q_proj.lora_A.default.weight.shape == (256, 128)
    """)


def test_what_is_missing_is_named(run):
    run("""
        tokenizer = lambda: transformers.GPT2Tokenizer.from_pretrained("org/gated")
        assert "cannot get tokenizer.json of org/gated" in fails(tokenizer)
        said = fails(lambda: load("org/misspelt"))
        assert "cannot get config.json of org/misspelt: the hub has no such model" in said
    """)


def ask(broker, shared, request):
    hub.replace_file(request.path(shared, "request"), json.dumps(asdict(request)).encode())
    while not request.path(shared, "answer").exists():
        broker.serve()
        time.sleep(0.001)
    return Answer(**json.loads(request.path(shared, "answer").read_bytes()))


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        (Request("org/pickled", file="pytorch_model.bin"), "weights are not downloaded"),
        (Request("org/tied", file="../gated/config.json"), "not the name of a model's file"),
        (Request("datasets/org/tied", file="config.json"), "not the name of a model's file"),
        (Request("org/gated", file="config.json", token="hf_other"), "hf auth login"),
        (Request("org/tied", file="nothing.json"), "no such file"),
    ],
)
def test_gpufit_fetches_only_small_files_of_models(server, tmp_path, asked, reason):
    assert reason in ask(HubBroker(tmp_path, None), tmp_path, asked).reason
    assert not asked.path(tmp_path, "content").exists()


def test_a_large_file_is_refused(server, tmp_path):
    put(server.folder / "org/large/table.json", "")
    with (server.folder / "org/large/table.json").open("wb") as file:
        file.truncate((hub.LARGEST_FILE_MIB << 20) + 1)
    answer = ask(HubBroker(tmp_path, None), tmp_path, Request("org/large", file="table.json"))
    assert answer == Answer("unavailable", "it is larger than 64 MiB")


def test_the_token_does_not_follow_a_redirect_to_another_server(server, tmp_path):
    with serving(server.folder) as storage:
        server.storage = storage.url
        asked = Request("moved/tied", file="config.json")
        assert ask(HubBroker(tmp_path, None), tmp_path, asked) == Answer("found")
    assert (server.tokens[-1], storage.tokens) == (f"Bearer {TOKEN}", [None])


def test_the_hub_is_not_asked_in_offline_mode(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    before = len(server.tokens)
    answer = ask(HubBroker(tmp_path, None), tmp_path, Request("org/tied"))
    assert (answer.reason, len(server.tokens)) == ("HF_HUB_OFFLINE is set", before)

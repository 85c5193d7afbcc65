import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gpufit.core.errors import EstimateError
from gpufit.models.card import ModelCard
from gpufit.models.lookup import find_model, models_directory
from tests.model_configs import MODELS


class Hub(BaseHTTPRequestHandler):
    """Answers as the hub does, for one public, one gated and any number of unknown models."""

    def do_HEAD(self):
        body = json.dumps(MODELS["tiny/llama"]).encode()
        public = self.path == "/org/public/resolve/main/config.json"
        self.send_response(200 if public else 401)
        if not public:
            self.send_header(
                "X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound"
            )
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", '"abc"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def optimize_online(cli, write):
    def run(name, port, *extra):
        config = write(
            f"model_name_or_path: {name}\nper_device_train_batch_size: 16\nblock_size: 8"
        )
        env = {"HF_HUB_OFFLINE": None, "HF_ENDPOINT": f"http://127.0.0.1:{port}", "NO_PROXY": "*"}
        return cli("optimize", config, "--target-vram", "5500", "--json", env=env)

    return run


def test_a_public_model_is_fetched_and_then_found_in_the_cache(hub, optimize_online, cli):
    assert optimize_online("org/public", hub)["basis"] == "traced"
    assert cli("estimate", "train.yaml", "--gpu", "t4", "--json")["verdict"] == "fits"


@pytest.mark.parametrize(("name", "cause"), [("org/gated", "is gated"), ("org/typo", "nor public")])
def test_a_model_out_of_reach_falls_back_on_rules(hub, optimize_online, name, cause):
    result = optimize_online(name, hub)
    assert (result["verdict"], result["basis"]) == ("unverified", "rules")
    assert cause in result["warnings"][0]
    assert "--set model=" in result["warnings"][0]


def test_a_hub_that_never_answers_is_given_up_on(optimize_online):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = optimize_online("org/model", silent.getsockname()[1])
    assert "cannot be reached" in result["warnings"][0]


def test_finds_a_folder_beside_the_config(write, folder):
    write(MODELS["tiny/bert"], "configs/base/config.json")
    assert find_model("base", folder / "configs", None).architecture == "bert"


def test_finds_an_old_style_id_in_the_models_directory(folder):
    assert find_model("gpt2", folder, models_directory(None)).architecture == "gpt2"


def test_a_broken_config_json_is_named(write, folder):
    write("{", "base/config.json")
    with pytest.raises(EstimateError, match=r"config\.json cannot be read"):
        find_model("./base", folder, None)


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("openai-community/gpt2", "causal-lm"),
        ("tiny/bert", "masked-lm"),
        ("tiny/t5", "seq2seq"),
        ("tiny/resnet", "image-classification"),
    ],
)
def test_the_task_follows_the_checkpoint(name, task):
    assert ModelCard(name, MODELS[name]).task == task


def test_the_cache_is_where_the_hubs_library_keeps_it(cli, write, folder):
    repository = "xdg/huggingface/hub/models--org--cached"
    write("abc", f"{repository}/refs/main")
    write("{", f"{repository}/snapshots/abc/config.json")
    config = write("model_name_or_path: org/cached\nper_device_train_batch_size: 1")
    env = {"HF_HOME": None, "XDG_CACHE_HOME": str(folder / "xdg")}
    result = cli("optimize", config, "--gpu", "t4", "--json", env=env)
    assert str(folder / repository / "snapshots/abc/config.json") in result["warnings"][0]

"""What a script does on its own account changes none of the user's files or services."""

import http.server
import os
import sqlite3
import sys
import threading
from contextlib import closing

import pytest

WRITES = """
import pickle, shutil, sqlite3, safetensors.torch
from pathlib import Path
for _ in range(2):
    torch.jit.save(torch.jit.script(model), "runs/scripted")
    torch.jit.script(model).save("runs/method")
    with torch.package.PackageExporter("runs/archive") as archive:
        archive.save_text("notes", "text", "new")
    with sqlite3.connect("runs.db") as database:
        database.execute("update runs set count = count + 1")
    torch.save(model.state_dict(), "runs/saved")
    torch.save(model.state_dict(), f=Path("runs/keyword"))
    safetensors.torch.save_file(model.state_dict(), "runs/safe")
    Path("runs/written").write_text("new")
    with open("runs/appended", "a") as log:
        log.write("+")
    os.close(os.open("runs/truncated", os.O_WRONLY | os.O_TRUNC))
    Path("runs/touched").touch()
    Path("runs/touched").write_text("new")
    shutil.copy2("runs/written", "runs/copied")
    Path("draft").write_text("new")
    os.replace("draft", "runs/replaced")
    Path("runs/removed").unlink()
    os.rename("runs/renamed", "moved")
    shutil.rmtree("runs")
    os.makedirs("runs")
    if os.name != "nt":
        os.remove("latest")
        os.symlink("moved", "latest")
assert Path("runs/appended").read_text() == "old++"
assert Path("runs/replaced").read_text() == Path("runs/copied").read_text() == "new"
assert list(torch.load("runs/saved")) == ["weight", "bias"]
assert list(torch.jit.load("runs/scripted").state_dict()) == ["weight", "bias"]
assert torch.package.PackageImporter("runs/archive").load_text("notes", "text") == "new"
assert database.execute("select count from runs").fetchall() == [(3,)]
Path("unpacking").mkdir()
Path("unpacking/sample").write_text("from an archive")
os.utime("unpacking/sample", (0, 0))
os.rename("unpacking", "unpacked")
assert os.listdir("unpacked") == ["sample"]
assert pickle.loads(pickle.dumps(open)) is open
train()
"""
FILES = """saved keyword safe scripted method archive written appended truncated touched copied
replaced removed renamed"""


def test_files_that_no_key_names_are_kept_and_the_script_goes_on(trial, write, folder):
    files = {write("old", f"runs/{name}").resolve() for name in FILES.split()}
    if sys.platform != "win32":
        (folder / "latest").symlink_to("runs")
    with closing(sqlite3.connect(folder / "runs.db")) as database:
        database.executescript("pragma journal_mode = wal; create table runs as select 1 as count")
        measured = trial(WRITES)
        assert database.execute("select count from runs").fetchall() == [(1,)]
    assert measured.ok, measured.problem
    assert {path.read_text() for path in files} == {"old"}
    assert (folder / "latest").resolve().name == "runs" or sys.platform == "win32"
    assert measured.spared >= files
    assert (folder / "moved").resolve() in measured.created


@pytest.fixture
def requests_to_hub(monkeypatch):
    """What a local stand-in for the Hub is asked."""
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            requests.append(self.raw_requestline)
            return False

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        yield requests
        server.shutdown()


def test_an_upload_to_the_hub_stops_the_trial_before_it_is_sent(trial, requests_to_hub):
    code = """
from huggingface_hub import upload_file
upload_file(path_or_fileobj=b"weights", path_in_repo="model", repo_id="me/model", token="none")
"""
    measured = trial(code)
    assert (measured.outcome, requests_to_hub) == ("error", [])
    assert "Hugging Face Hub" in measured.problem


def test_trackers_are_off_whatever_the_environment_or_an_argument_says(trial, write, monkeypatch):
    write("def init(project=None, mode=None, **more): return mode", "wandb.py")
    for name in ("WANDB_MODE", "MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID", "TRACKIO_SPACE_ID"):
        monkeypatch.setenv(name, "online")
    code = """
import wandb
assert wandb.init("project", "online") == wandb.init(mode="online") == "disabled"
assert "online" not in os.environ.values()
train()
"""
    measured = trial(code)
    assert measured.ok, measured.problem
    assert os.environ["WANDB_MODE"] == "online"

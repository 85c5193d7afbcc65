import hashlib
import json
from pathlib import Path

import pytest

from gpufit.errors import GpufitError
from gpufit.storage import apply, restore, save_copy, was_optimized

RECORD = Path(".gpufit/record.json")


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def version_1(config="config.json", backup="config.json.backup"):
    """Spelled out, so that a change to the format fails here. Later gpufits must still read it."""
    return {
        "version": 1,
        "copies": [
            {
                "config": config,
                "config_sha256": sha256(b"original"),
                "copy": "copy.json",
                "copy_sha256": sha256(b"smaller"),
                "target": "5500mb",
                "companions": {},
                "started_here": True,
            }
        ],
        "applies": [
            {
                "config": config,
                "before_sha256": sha256(b"original"),
                "after_sha256": sha256(b"smaller"),
                "backup": backup,
                "started_here": True,
            }
        ],
    }


def plant(record):
    RECORD.parent.mkdir(exist_ok=True)
    RECORD.write_bytes(record if isinstance(record, bytes) else json.dumps(record).encode())


def test_the_record_holds_only_hashes_and_relative_names_and_git_ignores_it(optimize):
    optimize()
    apply()
    assert json.loads(RECORD.read_bytes()) == version_1()
    assert Path(".gpufit/.gitignore").read_text() == "*\n"


def test_the_record_survives_moving_the_project(config, optimize, monkeypatch):
    optimize(output="out/copy.json")
    apply()
    monkeypatch.chdir("..")
    moved = config.parent.rename(config.parent.with_name("moved"))
    monkeypatch.chdir(moved)
    assert restore().config.read_bytes() == b"original"
    assert apply().config == moved / "config.json"


def test_a_newer_format_is_left_alone_with_a_clear_message(optimize, snapshot):
    optimize()
    plant({"version": 2})
    before = snapshot()
    for command in (optimize, apply, restore):
        with pytest.raises(GpufitError, match="version 2"):
            command()
    assert snapshot() == before


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b"\xff{",
        b"[]",
        b'{"version": "1"}',
        b'{"version": 1, "copies": [3], "applies": []}',
        json.dumps(version_1(config="a\0b")).encode(),
        json.dumps(version_1(backup=7)).encode(),
    ],
)
def test_a_damaged_record_is_reported_and_set_aside(config, damage):
    plant(damage)
    assert not was_optimized(config, b"smaller", "5500mb")
    for command in (apply, restore):
        with pytest.raises(GpufitError, match="damaged"):
            command()
    (warning,) = save_copy(config, b"original", Path("copy.json"), b"smaller", target="5500mb")
    assert "record.json.damaged" in warning
    assert Path(".gpufit/record.json.damaged").read_bytes() == damage
    assert apply().changed


@pytest.mark.parametrize("route", ["../outside.json", "link/outside.json", "absolute"])
def test_a_record_cannot_have_a_file_outside_its_folder_written(config, snapshot, route):
    outside = config.parent.parent / "outside.json"
    outside.write_bytes(b"mine")
    outside.with_name("outside.json.backup").write_bytes(b"original")
    Path("link").symlink_to("..", target_is_directory=True)
    Path("copy.json").write_bytes(b"smaller")
    plant(version_1(str(outside) if route == "absolute" else route, "outside.json.backup"))
    before = snapshot()
    for command in (apply, restore):
        with pytest.raises(GpufitError):
            command(force=True)
    assert snapshot() == before


def test_a_record_cannot_have_another_file_deleted_as_a_backup(config):
    outside = config.parent.parent / "outside.json"
    outside.write_bytes(b"original")
    plant(version_1(backup="../outside.json"))
    with pytest.raises(GpufitError, match="damaged"):
        restore(force=True)
    assert outside.exists()


def test_a_record_folder_that_is_a_link_is_not_followed(config, optimize):
    outside = config.parent.parent / "outside"
    outside.mkdir()
    Path(".gpufit").symlink_to(outside, target_is_directory=True)
    with pytest.raises(GpufitError, match="link"):
        optimize()
    assert not list(outside.iterdir())

import hashlib
import json
import sys
from pathlib import Path

import pytest

from gpufit.core.errors import GpufitError
from gpufit.output.storage import apply, history_of, restore, save_copy
from gpufit.output.storage.atomic import write_all
from gpufit.output.storage.journal import Journal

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


@pytest.mark.parametrize("steps_before", [0, 1])
def test_the_project_can_be_moved(config, optimize, monkeypatch, steps_before):
    optimize(output="out/copy.json", companions={Path("zero.json"): b"zero"})
    if steps_before:
        apply()
    monkeypatch.chdir("..")
    moved = config.parent.rename(config.parent.with_name("moved"))
    monkeypatch.chdir(moved)
    assert apply().config.read_bytes() == b"smaller"
    assert restore().config == moved / "config.json"
    assert Path("config.json").read_bytes() == b"original"
    assert not config.parent.exists()


def test_a_record_above_a_moved_project_says_what_is_gone(config, optimize, monkeypatch, snapshot):
    monkeypatch.chdir("..")
    optimize()
    config.parent.rename("moved")
    before = snapshot()
    with pytest.raises(GpufitError, match="no longer exists"):
        apply()
    assert snapshot() == before
    assert apply(Path("moved/config.json")).changed


def test_a_newer_format_is_left_alone_with_a_clear_message(optimize, snapshot):
    optimize()
    plant({"version": 2})
    before = snapshot()
    for command in (optimize, apply, restore):
        with pytest.raises(GpufitError, match="version 2"):
            command()
    assert snapshot() == before


def assert_reported_then_set_aside(config):
    assert "5500mb" not in history_of(config, b"smaller").targets
    for command in (apply, restore):
        with pytest.raises(GpufitError, match="damaged"):
            command()
    (warning,) = save_copy(config, b"original", Path("copy.json"), b"smaller", target="5500mb")
    assert "record.json.damaged" in warning


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b"\xff{",
        b"[]",
        b'{"version": "1"}',
        b'{"version": 1, "copies": [3], "applies": []}',
        json.dumps(version_1(config="a\0b")).encode(),
        b"[" * 100_000,
    ],
    ids=lambda damage: repr(damage[:30]),
)
def test_a_damaged_record_is_reported_and_set_aside(config, damage):
    plant(damage)
    assert_reported_then_set_aside(config)
    assert Path(".gpufit/record.json.damaged").read_bytes() == damage
    assert apply().changed


def spoiled(value):
    """Every variant of a JSON value in which one part is of a type that is never valid."""
    yield 1.5
    if isinstance(value, dict):
        yield from ({**value, key: bad} for key in value for bad in spoiled(value[key]))
    if isinstance(value, list):
        yield from ([bad] for bad in spoiled(value[0]))
    if isinstance(value, (str, int)):
        yield from ([], {})


def test_no_cut_or_wrong_type_in_the_record_costs_a_file(optimize, snapshot):
    optimize()
    apply()
    whole, record = RECORD.read_bytes().strip(), {**version_1(), "links": {"a": "b"}}
    record["copies"][0]["group"] = "one"
    for damage in [*(whole[:cut] for cut in range(0, len(whole), 5)), *spoiled(record)]:
        plant(damage)
        before = snapshot()
        for command in (apply, restore):
            with pytest.raises(GpufitError, match="damaged"):
                command(force=True)
        assert snapshot() == before


@pytest.mark.parametrize("kind", ["folder", "huge"])
def test_a_record_that_cannot_be_one_is_set_aside_unread(config, kind):
    if kind == "folder":
        RECORD.mkdir(parents=True)
    else:
        plant(version_1())
        with RECORD.open("ab") as file:
            file.write(b" " * 2**26)  # still sound JSON
    assert_reported_then_set_aside(config)
    assert apply().changed


@pytest.fixture
def outside(config):
    """A file beside the project, which a planted record describes exactly."""
    path = config.parent.parent / "outside.json"
    path.write_bytes(b"original")
    Path("copy.json").write_bytes(b"smaller")
    return path


@pytest.mark.parametrize("route", ["../outside.json", "link/outside.json", "absolute"])
def test_a_record_cannot_have_a_file_outside_its_folder_written(outside, snapshot, route):
    outside.with_name("outside.json.backup").write_bytes(b"original")
    Path("link").symlink_to("..", target_is_directory=True)
    plant(version_1(str(outside) if route == "absolute" else route, "outside.json.backup"))
    before = snapshot()
    for command in (apply, restore):
        with pytest.raises(GpufitError):
            command(force=True)
    assert snapshot() == before
    assert not outside.with_name(".gpufit").exists()


@pytest.mark.parametrize(("command", "content"), [(apply, b"original"), (restore, b"smaller")])
def test_a_planted_link_is_written_through_only_when_named(
    config, outside, snapshot, command, content
):
    outside.write_bytes(content)
    config.rename("config.json.backup")
    config.symlink_to(outside)
    plant({**version_1(), "links": {"config.json": sha256(b"a guess")}})
    before = snapshot()
    for file in (None, Path("copy.json")):
        with pytest.raises(GpufitError, match="outside its folder") as caught:
            command(file, force=True)
        assert caught.value.choices == [["gpufit", command.__name__, "config.json", "--force"]]
    assert snapshot() == before
    assert command(config).changed
    assert outside.read_bytes() != content


def test_a_link_that_was_optimized_is_trusted_until_it_is_replaced(
    config, outside, optimize, monkeypatch
):
    config.unlink()
    config.symlink_to(outside)
    optimize()
    monkeypatch.chdir("..")
    monkeypatch.chdir(config.parent.rename("moved"))
    assert apply().changed
    assert restore().changed
    Path(config.name).unlink()
    Path(config.name).symlink_to(outside.rename(outside.with_name("other.json")))
    with pytest.raises(GpufitError, match="outside its folder"):
        apply()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a link's change time")
def test_a_link_that_an_earlier_release_trusted_is_still_trusted(config, outside):
    """Spelled out, since no fixture can keep an inode."""
    config.unlink()
    config.symlink_to(outside)
    link, folder = config.lstat(), outside.parent.stat()
    identity = f"({link.st_ino}, {link.st_ctime_ns}, {folder.st_ino}, 'outside.json')"
    plant({**version_1(), "applies": [], "links": {"config.json": sha256(identity.encode())}})
    assert apply().changed


@pytest.mark.parametrize("route", ["../outside.json", "up/outside.json", "link.json"])
def test_a_record_cannot_have_an_unrelated_file_copied_in(config, outside, snapshot, route):
    outside.write_bytes(b"smaller")
    Path("up").symlink_to("..", target_is_directory=True)
    Path("link.json").symlink_to(outside)
    record = version_1()
    record["copies"][0]["copy"] = route
    plant(record)
    before = snapshot()
    for file in (None, config):
        with pytest.raises(GpufitError, match="outside the folder"):
            apply(file, force=True)
    assert snapshot() == before


@pytest.mark.parametrize("name", ["../outside.json", "config.json.backup"])
def test_a_record_or_journal_cannot_have_another_file_deleted(config, outside, name):
    Path("config.json.backup").write_bytes(b"mine")
    plant(version_1(backup="../outside.json"))
    journal = Journal("restore", config.name, None, sha256(b"original"), 0, None, name)
    write_all([journal.as_write(config.parent)])
    with pytest.raises(GpufitError, match="damaged"):
        restore(Path("copy.json"), force=True)
    assert outside.exists()
    assert Path("config.json.backup").exists()


@pytest.mark.parametrize("name", [".gpufit", ".gpufit/journal.json", ".gpufit/record.json"])
def test_gpufits_own_files_are_not_followed_as_links(config, optimize, name):
    outside = config.parent.parent / "outside"
    outside.mkdir()
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).symlink_to(outside if name == ".gpufit" else outside / "file")
    with pytest.raises(GpufitError, match="link"):
        optimize()
    assert not list(outside.iterdir())

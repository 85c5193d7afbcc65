from pathlib import Path

import pytest

from gpufit.output.storage import save_copy


@pytest.fixture
def config(tmp_path, monkeypatch):
    """config.json, alone in the current folder, which is tmp_path/project."""
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    path = folder / "config.json"
    path.write_bytes(b"original")
    return path


@pytest.fixture
def optimize(config):
    def save(content=b"smaller", *, original=config, output=None, target="5500mb", **options):
        output = Path(output or original.with_name("copy.json"))
        save_copy(original, original.read_bytes(), output, content, target=target, **options)
        return output

    return save


@pytest.fixture
def snapshot(tmp_path):
    """Every name under tmp_path, with the content of the files. Locks and their folders stay."""

    def take():
        paths = [
            path for path in tmp_path.resolve().rglob("*") if path.name not in ("lock", ".gpufit")
        ]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    return take

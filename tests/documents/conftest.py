import pytest

from gpufit.documents import read_document


@pytest.fixture
def load(tmp_path):
    """Write text or bytes to a real file and read it as a document."""

    def load(content, name="train.yaml"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_document(path)

    return load


@pytest.fixture
def edit(load):
    """The text after changes, whose keys are given as dotted paths."""

    def edit(content, changes, name="train.yaml"):
        paths = {
            tuple(int(part) if part.isdigit() else part for part in key.split(".")): value
            for key, value in changes.items()
        }
        return load(content, name).edit(paths).raw.decode()

    return edit

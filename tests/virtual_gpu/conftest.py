import pytest

from tests.virtual_gpu.programs import programs


@pytest.fixture(scope="session")
def virtual(tmp_path_factory):
    """Runs a program in plain torch on a virtual T4."""
    with programs(tmp_path_factory.mktemp("programs")) as run:
        yield run

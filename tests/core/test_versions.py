import pytest

from gpufit.core.versions import older_than


@pytest.mark.parametrize(
    ("version", "is_older"),
    [
        ("1.4.1", True),
        ("1.4", True),
        ("1.4rc2", True),
        ("1.4+cu121", True),
        ("1.4.post7", True),
        ("1.4.2", False),
        ("1.4.2.dev0", False),
        ("1.4.2a0+git1234", False),
        ("1.10", False),
        ("unknown", False),
    ],
)
def test_only_the_release_number_is_compared(release, version, is_older):
    release("some_library", version)
    assert older_than("some_library", 1, 4, 2) is is_older


def test_trailing_zeros_do_not_count(release):
    release("some_library", "5")
    assert not older_than("some_library", 5, 0, 0)


def test_a_package_that_is_not_installed_is_taken_to_be_current():
    assert not older_than("some_library", 99)

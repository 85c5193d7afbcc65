import pytest

from gpufit.core.errors import GpufitError
from gpufit.documents import REMOVE, dotted, with_changes
from gpufit.documents.values import differences


def test_dotted_writes_indexes_as_numbers():
    assert dotted(("datasets", 0, "batch_size")) == "datasets.0.batch_size"


def test_changes_copy_only_their_own_path():
    data = {"a": [{"x": 1}], "b": {"y": 2}}
    changed = with_changes(data, {("a", 0, "x"): 5})
    assert changed == {"a": [{"x": 5}], "b": {"y": 2}}
    assert data["a"] == [{"x": 1}]
    assert changed["b"] is data["b"]


def test_missing_and_null_parents_become_mappings():
    changed = with_changes({"a": None}, {("a", "x"): 1, ("b", "c", "d"): (1, 2)})
    assert changed == {"a": {"x": 1}, "b": {"c": {"d": [1, 2]}}}


def test_removing_an_absent_key_creates_nothing():
    changes = {("a", "x"): REMOVE, ("b", "x"): REMOVE, ("c",): REMOVE}
    assert with_changes({"a": None, "c": 1}, changes) == {"a": None}


@pytest.mark.parametrize(
    ("key", "cause"), [(("a", "x"), "a is not a mapping"), (("b", 1), "b has no item 1")]
)
def test_refuses_a_path_that_the_data_cannot_have(key, cause):
    with pytest.raises(GpufitError, match=cause):
        with_changes({"a": 1, "b": [0]}, {key: 2})


def test_comparison_tells_types_apart_and_equates_nan():
    old = {"a": 1, "b": 1, "c": float("nan"), "d": float("nan")}
    new = {"a": True, "b": 1.0, "c": float("nan"), "d": 0.5}
    assert [key for key, _ in differences(old, new)] == [("a",), ("b",), ("d",)]

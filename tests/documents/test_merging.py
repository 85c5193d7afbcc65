import pytest

from gpufit.core.errors import GpufitError
from gpufit.documents import REMOVE
from gpufit.documents.merging import merged


def test_changes_in_different_places_go_together():
    assert merged("a=1 b=2 c=3", ["a=1 b=2 c=30", "a= b=2 c=3"]) == ("a= b=2 c=30", 2)


def test_a_change_that_could_touch_an_earlier_one_waits():
    assert merged("x abab y", ["x ababab y", "x aBab y"]) == ("x ababab y", 1)


def test_many_users_of_an_anchor_keep_its_old_value(edit):
    text = "a: &a\n  n: 1\n" + "".join(f"b{i}:\n  <<: *a\n" for i in range(150))
    expected = text.replace("n: 1", "n: 2").replace("*a\n", "*a\n  n: 1\n")
    assert edit(text, {"a.n": 2}) == expected


def test_one_repair_serves_all_that_merge_the_repaired_mapping(edit):
    text = "a: &a {n: 1}\nb: &b {<<: *a}\n" + "".join(f"c{i}: {{<<: *b}}\n" for i in range(300))
    assert edit(text, {"a.n": 2}) == text.replace("n: 1", "n: 2").replace("*a}", "*a, n: 1}")


def test_too_many_aliases_to_rewrite_are_refused(edit):
    with pytest.raises(GpufitError, match="cannot change n"):
        edit("n: &n 1\nuses: [" + "*n, " * 300 + "]\n", {"n": 2})


def test_removing_an_empty_key_is_refused_and_copies_no_text(load):
    with pytest.raises(GpufitError, match="cannot change"):
        load("a: 1\nb: 2\nc: 3\n?\n").edit({("",): REMOVE})

import pytest

from gpufit.core.errors import GpufitError
from gpufit.documents import REMOVE

DATASETS = """\
[general]
note = '''
[not.a.table] # "'''
when = 2024-01-31 12:00:00

[[datasets]]
size = [[1, 2], # c
  [3]]
  [[datasets.subsets]]
  repeats = 1

[[datasets]]
"batch size" = 0x10 # hex
"""


def test_finds_keys_past_strings_dates_and_arrays(load):
    document = load(DATASETS, "train.toml")
    keys = [("general",), ("datasets", 0, "subsets", 0, "repeats"), ("datasets", 1, "batch size")]
    assert [document.line(key) for key in keys] == [1, 10, 13]
    assert document.edit({keys[2]: 4}).text == DATASETS.replace("0x10", "4")


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("a = 'x' # c\r\nb = \"4\"", {"a": "y", "b": 2}, "a = 'y' # c\r\nb = \"2\""),
        ("a=1\r\n\r\n# t\r\n[t]\r\n", {"b": True}, "a=1\r\nb=true\r\n\r\n# t\r\n[t]\r\n"),
        ("[t]\nx = 1\n", {"a": 1}, "a = 1\n[t]\nx = 1\n"),
        ("[t]\n  x = 1\n\n[u]\n", {"t.y": "z"}, '[t]\n  x = 1\n  y = "z"\n\n[u]\n'),
        ("[t] # c\n[t.u]\n", {"t.y": 0.5}, "[t] # c\ny = 0.5\n[t.u]\n"),
        ("t.x = 1\nb = 2\n", {"t.y": 3}, "t.x = 1\nt.y = 3\nb = 2\n"),
        ("t = { x = 1 }\n", {"t.y": [2]}, "t = { x = 1, y = [2] }\n"),
        ("t = { u.x = 1 }\n", {"t.u.x": 2}, "t = { u.x = 2 }\n"),
        ("a = 1\n", {"t.x": 1, "t.y": 2}, "a = 1\n\n[t]\nx = 1\ny = 2\n"),
        ("[t.u]\nx = 1\n", {"t.y": 2}, "[t.u]\nx = 1\n\n[t]\ny = 2\n"),
        ("[[d]]\n[[d]]\n", {"d.0.t.x": 1}, "[[d]]\n\n[d.t]\nx = 1\n[[d]]\n"),
        ("[[d]]\n", {"d": [{}, {"x": 1}]}, "[[d]]\n\n[[d]]\nx = 1\n"),
        ("a = 1\nb = 2 # c\n", {"b": REMOVE}, "a = 1\n"),
        ("a = 1\n[t]\nx = 1\n[u]\n", {"t": REMOVE}, "a = 1\n[u]\n"),
        ("a = 1\n[t]\nx = 1\n", {"t": 2}, "a = 1\nt = 2\n"),
    ],
)
def test_edits_in_the_style_of_the_file(edit, before, changes, after):
    assert edit(before, changes, "train.toml") == after


def test_refuses_null(edit):
    with pytest.raises(GpufitError, match="no way to write a null"):
        edit("a = 1\n", {"a": None}, "train.toml")

import math

import pytest

from gpufit.documents import REMOVE


def test_reads_comments_trailing_commas_and_infinity(load):
    text = '// top\n{\n  "a": [1,], /* b */\n  # c\n  "url": "x://y#z", "d": -Infinity,\n}'
    document = load(text, "train.json")
    assert document.data == {"a": [1], "url": "x://y#z", "d": -math.inf}
    assert document.line(("url",)) == 5


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ('{"a" : 1.0E2, "n": NaN, "b":2}', {"b": 3}, '{"a" : 1.0E2, "n": NaN, "b":3}'),
        ('{"a": "32", "b": "False"}', {"a": 8, "b": True}, '{"a": "8", "b": "True"}'),
        ('{"a": "auto"}', {"a": 8}, '{"a": 8}'),
        ('{"a": 1, "a": 2}', {"a": 3}, '{"a": 1, "a": 3}'),
    ],
)
def test_replaces_only_the_value(edit, before, changes, after):
    assert edit(before, changes, "train.json") == after


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("{}", {"a.b": 1}, '{"a": {"b": 1}}'),
        ('{"a":1}', {"b": [1, 2]}, '{"a":1,"b":[1,2]}'),
        ('{ "a" : 1 }', {"b": None}, '{ "a" : 1, "b" : null }'),
        ('{\r\n  "a": 1 // c\r\n}', {"b": 2}, '{\r\n  "a": 1, // c\r\n  "b": 2\r\n}'),
        ('{\n  "a": 1,\n}', {"b": 2}, '{\n  "a": 1,\n  "b": 2,\n}'),
        ('{\n  "a": 1}', {"b": 2}, '{\n  "a": 1,\n  "b": 2}'),
        ('{\n  "a": 1, "b": 2\n}', {"c": 3}, '{\n  "a": 1, "b": 2, "c": 3\n}'),
        ('{\n\t"a": 1\n}', {"b.c": 2}, '{\n\t"a": 1,\n\t"b": {\n\t\t"c": 2\n\t}\n}'),
        ('{\n   "a": {}\n}', {"a.b": 2}, '{\n   "a": {\n      "b": 2\n   }\n}'),
        ('{\n  "a": null\n}', {"a.b": 2}, '{\n  "a": {\n    "b": 2\n  }\n}'),
        ('{\n  "a": { // c\n  }\n}', {"a.b": 2}, '{\n  "a": { // c\n    "b": 2\n  }\n}'),
    ],
)
def test_adds_in_the_style_of_the_file(edit, before, changes, after):
    assert edit(before, changes, "train.json") == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{"x": 1}', "{}"),
        ('{"x": 1, "b": 2}', '{"b": 2}'),
        ('{"a": 1, "x": 2}', '{"a": 1}'),
        ('{\n  "x": 1,\n  "b": 2\n}', '{\n  "b": 2\n}'),
        ('{\n  "a": 1, // c\n  "x": 2\n}', '{\n  "a": 1 // c\n}'),
        ('{\n  "a": 1,\n  "x": 2,\n}', '{\n  "a": 1,\n}'),
    ],
)
def test_removes_a_key_with_its_comma(edit, before, after):
    assert edit(before, {"x": REMOVE}, "train.json") == after

"""Generated files, with PyYAML and json as independent readers."""

import json
from pathlib import Path

import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpufit.core.errors import GpufitError
from gpufit.documents import REMOVE, parse_document, with_changes

seeded = settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

MARK = 987654321
names = st.sampled_from(["a", "b", "batch_size", "on", "two words", "é", "x.y", "7"])
words = st.sampled_from(["no", "1e-4", "", "a: b", "# c", "two\nlines\n", "${x}", "2024-01-31"])
scalars = st.none() | st.booleans() | st.integers(-99, 99) | st.floats() | words | st.text()
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)
mappings = st.dictionaries(names, values, min_size=2, max_size=4)


def paths(value, key=()):
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*key, name), item
            yield from paths(item, (*key, name))


@st.composite
def files(draw, data):
    """The data in some layout: its text, a name for it, and an independent reader."""
    indent = draw(st.sampled_from([None, 2, 4]))
    if draw(st.booleans()):
        text, name, read = json.dumps(data, indent=indent), "train.json", json.loads
    else:
        flow = draw(st.sampled_from([False, None, True]))
        text = yaml.safe_dump(data, indent=indent, default_flow_style=flow, sort_keys=False)
        text, name, read = "# settings\n" + text, "train.yaml", yaml.safe_load
    text = text.rstrip("\n") + draw(st.sampled_from(["", "\n", "\n\n"]))
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n", "\r"]))), Path(name), read


def canonical(data):
    return json.dumps(data, sort_keys=True)


@seeded
@given(mappings, scalars, st.data())
def test_an_edit_changes_one_value_and_no_other_byte(data, new, source):
    key, _ = source.draw(st.sampled_from(list(paths(data))))
    data = with_changes(data, {key: MARK})
    text, path, read = source.draw(files(data))
    head, tail = text.split(str(MARK))

    edited = parse_document(text.encode(), path).edit({key: new}).raw.decode()

    assert edited.startswith(head)
    assert edited.endswith(tail)
    assert canonical(read(edited)) == canonical(with_changes(data, {key: new}))


@seeded
@given(mappings, values, st.data())
def test_adding_a_key_only_inserts_text(data, new, source):
    parents = [(), *(key for key, value in paths(data) if isinstance(value, dict))]
    key = (*source.draw(st.sampled_from(parents)), "added")
    text, path, read = source.draw(files(data))

    edited = parse_document(text.encode(), path).edit({key: new}).raw.decode()

    assert any(
        edited.startswith(text[:at]) and edited.endswith(text[at:]) for at in range(len(text) + 1)
    )
    assert canonical(read(edited)) == canonical(with_changes(data, {key: new}))


@seeded
@given(mappings, st.just(REMOVE) | st.lists(values) | mappings, st.data())
def test_any_value_can_be_removed_or_replaced(data, new, source):
    key, _ = source.draw(st.sampled_from(list(paths(data))))
    text, path, read = source.draw(files(data))

    edited = parse_document(text.encode(), path).edit({key: new}).raw.decode()

    assert canonical(read(edited)) == canonical(with_changes(data, {key: new}))


PIECES = [
    *"[]{},:?-#|>'\"\t\n\r=.",
    ": ",
    "- ",
    "\n  ",
    "a",
    "1",
    "&a ",
    "*a",
    "!t ",
    "<<: ",
    "---",
]


@seeded
@given(
    st.sampled_from([("a.yaml", "a: "), ("a.json", '{"a": '), ("a.toml", "a = "), ("a", "")]),
    st.lists(st.sampled_from(PIECES), max_size=12),
)
def test_garbled_text_is_edited_or_refused_but_never_crashes(start, pieces):
    name, text = start
    try:
        document = parse_document((text + "".join(pieces)).encode(), Path(name))
        outcome = document.edit({("a",): "x", ("b", "c"): 2}).data["b"]
    except GpufitError as error:
        outcome = error.file
    assert outcome in ({"c": 2}, Path(name))

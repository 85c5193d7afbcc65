import pytest
import yaml

from gpufit.core.errors import GpufitError
from gpufit.documents import REMOVE, Tagged

SCALARS = """yes No ON off y tRue ~ null None 1e-4 1.0e-4 1.0e4 -.5 .5 5. 010 08 0o10 0x1F 0b11
    1_000 +1 -0 1:30 1:30.5 .inf -.INF .nan "yes" '1' ${a.b}"""


@pytest.mark.parametrize("scalar", [*SCALARS.split(), "", "!!float 1e-4", "!!str 1", "!!int '3'"])
def test_reads_scalars_as_pyyaml_does(load, scalar):
    assert repr(load(f"a: {scalar}\n").data) == repr(yaml.safe_load(f"a: {scalar}\n"))


@pytest.mark.parametrize("header", ["|", ">", "|-", ">+", "|2", "| # c"])
@pytest.mark.parametrize(
    "body",
    [
        "  \n    a\n",
        " \n  \n",
        "\n \n  a\n\n",
        "  a\n    \n",
        "  \t\n",
        "  \xa0\n",
        "  a\u2028  b\n",
    ],
)
def test_a_block_of_text_is_read_as_pyyaml_does_and_left_alone(load, header, body):
    block = f"notes: {header}\n{body}"
    text = f"batch: 32\n{block}"
    document = load(text)
    assert document.data == yaml.safe_load(text)
    assert document.edit({("batch",): 8}).text == f"batch: 8\n{block}"

    added = document.edit({("new",): 1}).text
    assert added.replace("new: 1\n", "") == text
    assert yaml.safe_load(added) == {**document.data, "new": 1}
    assert yaml.safe_load(document.edit({("notes",): 1}).text) == {"batch": 32, "notes": 1}


@pytest.mark.parametrize("line", ["a: &model.dim 8", "a: [http://host/x?y]"])
def test_reads_the_yaml_1_2_that_pyyaml_refuses(edit, line):
    with pytest.raises(yaml.YAMLError):
        yaml.safe_load(f"{line}\nbatch: 32\n")
    assert edit(f"{line}\nbatch: 32\n", {"batch": 8}) == f"{line}\nbatch: 8\n"


def test_keys_and_dates_are_read_as_written(load):
    assert load("0: a\non: 2024-01-31\n").data == {"0": "a", "on": "2024-01-31"}


def test_tags_are_recorded_and_never_run(load, tmp_path):
    folder = tmp_path / "made"
    text = f"a: !ref <x>\nb: !new:foo\n  c: 1\nd: !!python/object/apply:os.mkdir\n- {folder}\n"
    assert load(text).data == {"a": Tagged("!ref", "<x>"), "b": {"c": 1}, "d": [str(folder)]}
    assert not folder.exists()


def test_knows_the_line_of_each_key(load):
    document = load("# top\r\nbase: &b\r  x: 1\nrun:\n  <<: *b\nlist:\n- a\n- b\n")
    keys = [("base",), ("run", "x"), ("list", 1), ("list", 2), ("base", "x", "y")]
    assert [document.line(key) for key in keys] == [2, 3, 8, None, None]


def test_keeps_crlf_and_comments(edit):
    before = "# run\r\n---\r\na:    32   # big\r\n\r\nb: ~\r\n"
    after = "# run\r\n---\r\na:    8   # big\r\n\r\nb: ~\r\nc: true\r\n"
    assert edit(before, {"a": 8, "c": True}) == after


@pytest.mark.parametrize(
    ("old", "value", "new"),
    [
        ('"32"', 8, '"8"'),
        ("'False'", True, "'True'"),
        ('"auto"', 8, "8"),
        ("False", True, "True"),
        ("FALSE", True, "TRUE"),
        ("no", True, "yes"),
        ("Off", True, "On"),
        ("'no'", "bf16", "'bf16'"),
        ("'a'", "it's", "'it''s'"),
        ("bf16", "no", '"no"'),
        ("adamw", "adamw_8bit", "adamw_8bit"),
        ("a", "b: c", '"b: c"'),
        ("1e-4", 2e-5, "2.0e-05"),
        ("1", float("-inf"), "-.inf"),
        ("1", None, "null"),
        ("1", ["q", "v"], "[q, v]"),
        ("! a", "no", '"no"'),
        ("!!int 32", 8, "!!int 8"),
        ("!ref <size>", 8, "8"),
        ("&a !ref <size>", 8, "&a 8"),
        ("!new:foo", 8, "8"),
        ("|\n  two\n  lines", 8, "8"),
    ],
)
def test_a_replaced_value_keeps_its_form(edit, old, value, new):
    assert edit(f"a: {old}\n\nz: 0\n", {"a": value}) == f"a: {new}\n\nz: 0\n"


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("a: 1", {"b": 2}, "a: 1\nb: 2"),
        ("a:  # c\nb: 1\n", {"a": 2}, "a: 2  # c\nb: 1\n"),
        ("a: False\n", {"b": True}, "a: False\nb: True\n"),
        ("a: 'x'\n", {"b": "no"}, "a: 'x'\nb: 'no'\n"),
        ('"a": 1\n', {"b": "x"}, '"a": 1\n"b": "x"\n'),
        ("a:\n  x: 1\n\n# b\nb: 1\n", {"a.y": 2}, "a:\n  x: 1\n  y: 2\n\n# b\nb: 1\n"),
        ("a:\n  x: 1\n  # y: 2\n# end\n", {"b": 2}, "a:\n  x: 1\n  # y: 2\nb: 2\n# end\n"),
        ("a:\n    x: 1\n", {"b.c.d": 2}, "a:\n    x: 1\nb:\n    c:\n        d: 2\n"),
        ("a:  # c\nb: 1\n", {"a.x": 1, "a.y": 2}, "a:  # c\n  x: 1\n  y: 2\nb: 1\n"),
        ("a: null # c\n", {"a.x": 1}, "a: # c\n  x: 1\n"),
        ("a: {}\n", {"a.x": 1, "a.y": 2}, "a: {x: 1, y: 2}\n"),
        ("a:\n- x: 1\n- x: 2\n", {"a.0.y": 3}, "a:\n- x: 1\n  y: 3\n- x: 2\n"),
        ("a:\n  - q\n", {"a": ["q", "v"]}, "a:\n  - q\n  - v\n"),
        ("a: |\n  text\n\n", {"b": 1}, "a: |\n  text\nb: 1\n\n"),
        ("a: |\n  text", {"b": 1}, "b: 1\na: |\n  text"),
        ("a: |+\n  text\n\n", {"b": 1}, "b: 1\na: |+\n  text\n\n"),
        ("? a\n? b\n", {"a": 2}, "? a\n: 2\n? b\n"),
        ("a: !t &x.y {}\n", {"a.b": 2}, "a: !t &x.y {b: 2}\n"),
        ("{a, b}\n", {"a": 2}, "{a: 2, b}\n"),
        ("? a\n: 1\n", {"b": 2}, "? a\n: 1\nb: 2\n"),
        ("a: 1\n...\n", {"b": 2}, "a: 1\nb: 2\n...\n"),
    ],
)
def test_adds_in_the_style_of_the_file(edit, before, changes, after):
    assert edit(before, changes) == after


@pytest.mark.parametrize(
    ("before", "key", "after"),
    [
        ("a: 1 # c\n# b\nb: 2\n", "a", "# b\nb: 2\n"),
        ("a: 1\nb:\n  x: 2", "b", "a: 1"),
        ("a:\n  x: 1\n", "a.x", "a: {}\n"),
        ("a:\n- x: 1\n  y: 2\n", "a.0.x", "a:\n- y: 2\n"),
        ("a:\n- q\n- k\n- v\n", "a.1", "a:\n- q\n- v\n"),
        ("a: 1\nb: 2\na: 3\n", "a", "b: 2\n"),
    ],
)
def test_removes_only_the_key(edit, before, key, after):
    assert edit(before, {key: REMOVE}) == after


def test_a_scalar_can_replace_a_block(edit):
    assert edit("a: !new:foo\n  x: 1\nb: 2\n", {"a": None}) == "a: null\nb: 2\n"


def test_edits_the_last_of_duplicate_keys(edit):
    assert edit("a: 1\na: 2\n", {"a": 3}) == "a: 1\na: 3\n"


def test_edits_the_one_document_that_has_settings(edit):
    assert edit("---\n---\na: 1\n---\n", {"a": 2}) == "---\n---\na: 2\n---\n"


def test_allows_tabs_after_a_colon_and_before_a_comment(edit):
    assert edit("a:\t1\t# c\nb: 2\t\n", {"a": 3}) == "a:\t3\t# c\nb: 2\t\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{\n  "a": 1, # c\n}\n', '{\n  "a": 1, # c\n  "b": "x",\n}\n'),
        ('{\n\t// c\n\t"a": 1\n}\n', '{\n\t// c\n\t"a": 1,\n\t"b": "x"\n}\n'),
        ('{"a":1}', '{"a":1,"b":"x"}'),
    ],
)
def test_json_in_a_yml_file_stays_json(edit, before, after):
    assert edit(before, {"b": "x"}, "train.yml") == after


BASE = "a: &a\n  x: 1\n  in:\n    lr: 1e-4\n    y: 2\n"


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("a: &n 32\nb: *n\n", {"b": 8}, "a: &n 32\nb: 8\n"),
        ("a: &n 32\nb: *n\nc: [*n]\n", {"a": 8}, "a: &n 8\nb: 32\nc: [32]\n"),
        ("a: &n 32\nb: *n\nc: *n\n", {"b": 8, "a": 8}, "a: &n 8\nb: *n\nc: 32\n"),
        ("a: &n 32\nb: *n\n", {"a": 8, "b": 4}, "a: &n 8\nb: 4\n"),
        ("a: &n !ref <x>\nb: *n\n", {"a": 8}, "a: &n 8\nb: !ref <x>\n"),
        ("a: &n [1, 2]\nb: *n\n", {"b.0": 5}, "a: &n [1, 2]\nb: [5, 2]\n"),
        (BASE + "b:\n  <<: *a\n", {"b.x": 5}, BASE + "b:\n  <<: *a\n  x: 5\n"),
        (BASE + "b: *a # c\n", {"b.x": 5}, BASE + "b: # c\n  <<: *a\n  x: 5\n"),
        (BASE + "b: {<<: *a}\n", {"b.in.y": 5}, BASE + "b: {<<: *a, in: {lr: 1e-4, y: 5}}\n"),
        ("a: &a {x: 1}\nb:\n  <<: *a\n", {"a.x": 5}, "a: &a {x: 5}\nb:\n  <<: *a\n  x: 1\n"),
        ("a: &a {x: 1}\nb: [*a]\n", {"a.x": 5}, "a: &a {x: 5}\nb: [{<<: *a, x: 1}]\n"),
    ],
)
def test_other_users_of_an_anchor_keep_their_value(edit, before, changes, after):
    assert edit(before, changes) == after


def test_merges_follow_yaml_precedence(load):
    text = "a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc:\n  y: 3\n  <<: [*a, *b]\n"
    assert load(text).data == yaml.safe_load(text)


@pytest.mark.parametrize(
    ("before", "changes"),
    [
        (BASE + "b:\n  <<: *a\n", {"a.new": 1}),
        (BASE + "b: *a\n", {"b.x": REMOVE}),
        ("a: &a !new:foo\n  x: 1\nb: *a\n", {"b.x": 2}),
    ],
)
def test_refuses_a_change_that_would_reach_other_users(edit, before, changes):
    with pytest.raises(GpufitError, match="shared through a YAML anchor") as caught:
        edit(before, changes)
    assert caught.value.file.name == "train.yaml"


def test_refuses_an_edit_that_does_not_read_back(edit):
    with pytest.raises(GpufitError, match="cannot change a without disturbing"):
        edit("a: &n 1\nb: *n\n", {"a": REMOVE})

import subprocess
import sys
from pathlib import Path

import pytest

from gpufit.core.errors import GpufitError
from gpufit.documents import parse_document, read_document


@pytest.mark.parametrize(
    ("codec", "bom"),
    [
        ("utf-8", ""),
        ("utf-8", "\ufeff"),
        ("utf-16-le", "\ufeff"),
        ("utf-16-be", "\ufeff"),
        ("utf-16-le", ""),
        ("utf-16-be", ""),
        ("utf-32-le", "\ufeff"),
        ("utf-32-be", "\ufeff"),
    ],
)
def test_writes_back_in_the_encoding_of_the_file(load, codec, bom):
    text = bom + "name: café €\r\nbatch: 32\r\n"
    document = load(text.encode(codec))
    assert document.data == {"name": "café €", "batch": 32}
    assert document.edit({}).raw == text.encode(codec)
    assert document.edit({("batch",): 8}).raw == text.replace("32", "8").encode(codec)


@pytest.mark.parametrize(
    ("codec", "word"), [("cp1252", "café…€"), ("gbk", "模型"), ("cp1251", "да")]
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "# W\nW: W\nq: 'W'\nt: |\n  W\nbatch: 32  # W\n"),
        ("a.yaml", "n: &only.in.yaml.1.2 W\nbatch: 32\n"),
        ("a.json", '{"W": "W", "batch": 32}  // W'),
        ("a.toml", "n = 'W'\nbatch = 32  # W\n"),
    ],
)
def test_a_file_in_a_code_page_opens_and_keeps_its_bytes(load, codec, word, name, text):
    raw = text.replace("W", word).encode(codec)
    document = load(raw, name)
    assert document.data["batch"] == 32
    assert document.edit({("batch",): 8}).raw == raw.replace(b"32", b"8")


def test_a_file_in_a_code_page_gains_no_utf_8(load):
    with pytest.raises(GpufitError, match="only ASCII text can be added"):
        load("name: café\n".encode("cp1252")).edit({("name",): "thé"})


@pytest.mark.parametrize("name", ["train", "train.cfg", "train.yaml.bak"])
@pytest.mark.parametrize(
    "text", ['// c\n{"a": {"b": 1}}', "a:\n  b: 1", "# c\n[a]\nb=1", "a.b = 1"]
)
def test_tells_the_format_from_the_content(load, name, text):
    assert load(text, name).edit({("a", "b"): 2}).text == text.replace("1", "2")


def test_an_upper_case_extension_works(load):
    assert load('{"lr": 1e-4}', "TRAIN.JSON").data == {"lr": 0.0001}


ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)
ALIAS_CHAIN = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))
BAD_FILES = [
    ("a.yaml", "", "empty", None),
    ("a.yaml", "# c\n---\n", "only comments", None),
    ("a.json", "// c\n", "only comments", None),
    ("a.yaml", b"PK\x03\x04\x00\x00\x80", "binary", None),
    ("a.yaml", b"\xff\xfea", "unknown encoding", None),
    ("a.yaml", "- a\n", "a list, not a mapping", 1),
    ("a.json", "\n32", "single value", 2),
    ("a.py", "batch = 1\nlr: 2 3\n", "not valid Python", 2),
    ("a", "import torch\n\ndef main():\n    pass\n", "Python", None),
    ("a.yaml", "a: 1\n<<<<<<< HEAD\nb: 1\n=======\nb: 2\n>>>>>>> x\n", "conflict markers", 2),
    ("a.yaml", "```yaml\na: 1\n```\n", "Markdown code fence", 1),
    ("a.yaml", "a:\xa01\nb: 2\n", "no-break space", 1),
    ("a.yaml", b"a:\xa01\nb: 2\n", "no-break space", 1),
    ("a.yaml", "a:\t1\nb: &x.y 2\nc: 1\n  d: 2\n", "not valid YAML", 4),
    ("a.yaml", "a: 1\n---\nb: 2\n", "2 YAML documents", 3),
    ("a.yaml", "a: 1\n  b: 2\n", "not valid YAML", 2),
    ("a.yaml", "a: 1\nb: 'open\nc: 2\n", "not valid YAML", 2),
    ("a.yaml", "a: 1\nno colon\nc: 2\n", "expected ':'", 2),
    ("a.yaml", "a:\n\tb: 2\n", "a tab", 2),
    ("a.yaml", "a: 1\nb: \x7f\n", "not allowed", 2),
    ("a.yaml", 'a: "\\UFFFFFFFF"\n', "escape", None),
    ("a.yaml", "a: {{ size }}\n", "used as a key", 1),
    ("a.yaml", "a: *b\n", "has no anchor", 1),
    ("a.yaml", "a: &a\n  b: *a\n", "inside its own anchor", 2),
    ("a.yaml", "a:\n  <<: 1\n", "only merge mappings", 2),
    ("a.json", '{\n"a": 1\n"b": 2}', "expected ',' or '}'", 3),
    ("a.json", "{\n'a': 1}", "double quotes", 2),
    ("a.json", '{"a": True}', "expected a value", 1),
    ("a.json", '{"a": "C:\\data"}', "valid escapes", 1),
    ("a.json", '{\n"a": 1,\n\n', "found the end of the file", 2),
    ("a.json", "{}\n{}", "expected the end of the file", 2),
    ("a.toml", "a = 1\nb =\n", "not valid TOML", 2),
    ("a.json", " " * 5_000_000, "larger than 4 MiB", None),
    ("a.json", "[" * 5000, "nested more than", 1),
    ("a.yaml", "- " * 5000, "nested more than", 1),
    ("a.toml", "a = " + "[" * 200 + "]" * 200, "nested more than", 1),
    ("a.toml", "a." * 5000 + "a = 1", "nested more than", 1),
    ("a.toml", "a = {" + "a." * 5000 + "a = 1}", "nested more than", 1),
    ("a.toml", "a = 0x" + "f" * 5000, "more than 300 digits", 1),
    ("a.json", '{"a": ' + "9" * 5000 + "}", "more than 300 digits", 1),
    ("a.yaml", ALIAS_CHAIN, "nested more than", 100),
    ("a.yaml", ALIAS_BOMB, "aliases expand", 18),
]


@pytest.mark.parametrize(
    ("name", "content", "cause", "line"), BAD_FILES, ids=[case[2] for case in BAD_FILES]
)
def test_bad_input_names_its_cause_and_place(load, name, content, cause, line):
    with pytest.raises(GpufitError) as caught:
        load(content, name)
    error = caught.value
    assert cause in error.message
    assert (error.file.name, error.line) == (name, line)
    assert error.hint


@pytest.mark.parametrize(("name", "cause"), [("absent.yaml", "does not exist"), ("", "a folder")])
def test_a_path_that_is_no_file_is_explained(tmp_path, name, cause):
    with pytest.raises(GpufitError, match=cause):
        read_document(tmp_path / name)


def test_an_unreadable_file_is_explained(tmp_path, monkeypatch):
    def deny(*_):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", deny)
        with pytest.raises(GpufitError, match="cannot be read: permission denied"):
            read_document(tmp_path / "train.yaml")


def test_importing_loads_no_yaml_or_toml_library():
    code = "import sys, gpufit.documents; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"yaml", "ruamel.yaml", "tomllib", "tomli"} & set(modules)


@pytest.mark.parametrize("separator", ["\u2028", "\u2029", "\x85"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_line_text_is_not_shifted_by_unicode_line_separators(separator, newline):
    text = f'note: "a{separator}b"{newline}batch: &size 8  # mine{newline}lr: 1{newline}'
    document = parse_document(text.encode(), Path("train.yaml"))
    assert document.line(("batch",)) == 2
    assert document.line_text(("batch",)) == "batch: &size 8  # mine"
    assert document.line_text(("absent",)) == ""

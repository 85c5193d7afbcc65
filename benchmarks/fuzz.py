"""Fuzz the reading and editing of JSON, YAML and TOML against json, PyYAML and tomllib.

    pip install atheris
    python benchmarks/fuzz.py yaml SEED_FOLDER --seconds 200

Each kind of finding is printed once, with its shortest input. Needs Python 3.11.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
import zlib
from pathlib import Path

import atheris
import tomllib
import yaml

with atheris.instrument_imports(include=["gpufit.documents"]):
    import gpufit.documents.toml_format
    import gpufit.documents.yaml_format  # noqa: F401
    from gpufit.core.errors import GpufitError
    from gpufit.documents import REMOVE, parse_document, with_changes

LONGEST = 400
VALUES = [8, 8, True, 2e-5, None, "bf16", "no", "a: b", "x\ny", [1, "a"], {"k": 1}, {}, REMOVE]
TOKENS = [
    *("\n", "\r\n", "\n  ", "\t", ": ", "- ", "? ", ", ", " # c", " = ", "[]", "{}", "[[t]]\n"),
    *("&a ", "*a", "<<: *a", ": &b\n  ", ": *b\n", "!!str ", "!t ", "|\n  ", ">-\n  ", "|+\n  "),
    *("---\n", "...\n", '"""', "'''", "\\n", "/* c */", "// c", "null", "true", "1e-4", "é"),
]
SEEDS = {
    "json": '{"a": {"b": [1, 2.5, "x"], "c": {}},\n "d": null, "d": true}\n',
    "yaml": "a: &a\n  n: &n 1\n  l: [1, x]\nb:\n  <<: *a\n  t: |\n    x\nc: *a\nd:\n- k: *n\n",
    "toml": 'a.b = 1\nc = {d = [1, "x"]}\n[t]\ns = """x"""\n[[u]]\nv = 1\n[[u]]\n',
}
UNREAD = object()
# PyYAML ends an anchor's name at a mark that YAML 1.2 takes for a part of it.
DISPUTED = re.compile(r"[&*][\w-]+[:?%@`]")


class Loader(yaml.SafeLoader):
    """With gpufit's two documented differences: keys and dates stay as they are written."""

    def construct_mapping(self, node, deep=False):
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep=True) for key, value in node.value}


Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_yaml_str)
READERS = {"json": json.loads, "yaml": lambda text: yaml.load(text, Loader), "toml": tomllib.loads}


def independent(kind: str, text: str) -> object:
    try:
        return READERS[kind](text)
    except Exception:
        return UNREAD


def same(one: object, other: object) -> bool:
    return len({json.dumps(value, sort_keys=True, default=repr) for value in (one, other)}) == 1


def entries(node, key=()):
    for name, entry in node.children.items():
        yield (*key, name), entry
        yield from entries(entry.node, (*key, name))


def check_spans(kind: str, text: str, root) -> None:
    for node in root.walk():
        assert 0 <= node.start <= node.end <= len(text), "a span is outside the text"
        source = text[node.start : node.end]
        is_whole = node.bracketed or not isinstance(node.value, dict | list)
        if kind == "yaml":  # these mean something only in their place
            is_whole &= not (
                node.tag or source.startswith(tuple("|>!")) or set(source) & set("*\r\n")
            )
            is_whole &= source != "-"
            is_whole &= not node.bracketed or source.startswith(tuple("[{"))
        if is_whole:
            line = {"json": '{"v": %s}', "yaml": "v: %s", "toml": "v = %s"}[kind] % source
            found = independent(kind, line)
            assert found is not UNREAD, "a span cannot be read"
            assert same(found, {"v": node.value}), "a span holds another value"


def check(kind: str, raw: bytes) -> None:
    try:
        document = parse_document(raw, Path(f"a.{kind}"))
    except GpufitError:
        return
    text, root = document.text, document.parsed.root
    theirs = independent(kind, text)
    if theirs is not UNREAD and "Tagged(" not in repr(document.data) and not DISPUTED.search(text):
        assert same(theirs, document.data), "the data differ"
        check_spans(kind, text, root)
    else:
        theirs = UNREAD
    chance = random.Random(zlib.crc32(raw))
    keys = [key for key, _ in entries(root)]
    keys += [(*key, "new") for key in [(), *keys[::3]]]
    changes = {chance.choice(keys): chance.choice(VALUES) for _ in range(chance.choice([1, 1, 3]))}
    try:
        edited = document.edit(changes)
    except GpufitError:
        return
    if theirs is not UNREAD:
        found = independent(kind, edited.text)
        assert found is not UNREAD, f"an edit cannot be read\n{changes}\n{edited.text!r}"
        loose = _unquoted(found), _unquoted(with_changes(theirs, changes))
        assert same(*loose), f"an edit gives other data\n{changes}\n{edited.text!r}"
    (key, value), *others = changes.items()
    old = root.find(key)
    is_simple = not others and type(value) is int and not set(text) & set("&!")
    if is_simple and old and not isinstance(old.node.value, dict | list):
        assert edited.text.startswith(text[: old.node.start]), "an edit strays"
        assert edited.text.endswith(text[old.node.end :]), "an edit strays"


def _unquoted(value: object) -> object:
    """A number or boolean that replaces a quoted one keeps the quotes."""
    if isinstance(value, dict):
        return {name: _unquoted(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_unquoted(item) for item in value]
    words = {"8": 8, "true": True, "yes": True, "on": True}
    return words.get(value.lower(), value) if isinstance(value, str) else value


def prepare(folder: Path, kind: str, seeds: Path) -> list[str]:
    """libFuzzer's arguments. Its corpus starts as pieces of the seed files, to keep runs short."""
    (folder / "corpus").mkdir()
    texts = [SEEDS[kind].encode()]
    for path in sorted(seeds.rglob(f"*.{kind}"))[:100]:
        lines = [line for line in path.read_bytes().splitlines(True) if not line.startswith(b"#")]
        texts.append(b"".join(lines[:10]) + b"}" * (kind == "json" and len(lines) > 10))
    for number, text in enumerate(texts):
        (folder / "corpus" / str(number)).write_bytes(text)
    escaped = ("".join(f"\\x{byte:02x}" for byte in token.encode()) for token in TOKENS)
    (folder / "tokens").write_text("".join(f'"{token}"\n' for token in escaped))
    limits = [f"-max_len={LONGEST}", "-timeout=10"]
    return [f"-dict={folder}/tokens", *limits, "-verbosity=0", f"{folder}/corpus"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=READERS)
    parser.add_argument("seeds", type=Path, help="a folder with real configs, at any depth")
    parser.add_argument("--seconds", type=float, default=200, help="of CPU time")
    options = parser.parse_args()
    warnings.simplefilter("error")  # a warning would reach the user's terminal
    folder = tempfile.TemporaryDirectory()
    findings: dict[str, tuple[bytes, str]] = {}
    runs = 0

    def run(raw: bytes) -> None:
        nonlocal runs
        runs += 1
        try:
            check(options.kind, raw)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            name = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
            if name not in findings or len(raw) < len(findings[name][0]):
                findings[name] = raw, str(error)
        if time.process_time() > options.seconds:
            for name, (shortest, message) in findings.items():
                print(f"{name}: {message}\n  {shortest!r}")
            print(f"{runs:,} runs, {len(findings)} kinds of finding", flush=True)
            folder.cleanup()
            os._exit(bool(findings))  # libFuzzer never returns

    atheris.Setup([sys.argv[0], *prepare(Path(folder.name), options.kind, options.seeds)], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()

"""Generated scripts and notebooks, with Python itself as the reader of each and its copy."""

import json
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpufit.documents import Computed, parse_document

seeded = settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

KEYS = ("per_device_train_batch_size", "gradient_accumulation_steps", "per_device_eval_batch_size")
START = """import argparse
a, b = 8, 2  # é😀
d = {"k": 4}
class C:
    n = 6
def f(x=3):
    return x
parser = argparse.ArgumentParser()
parser.add_argument("--size", type=int, default=12)
args = parser.parse_args([])
"""
places = st.sampled_from(["a", "b", "d['k']", "C.n", "args.size"])
terms = places | st.integers(1, 9).map(str) | st.just("f()")
expressions = st.recursive(
    terms,
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({} * {})", "f({})", "({})", "max({}, {})", "({} if b > 2 else {})"]),
        inner,
        inner,
    ),
    max_leaves=3,
)
statements = st.builds(
    str.format,
    st.sampled_from(
        [
            "{} = {}",
            "{} += {}",
            "use({1})",
            "use('é', f'run-{{{1}}}')",
            "if coin():\n    {} = {}",
            "for _ in range(coin() + 1):\n    {} += {}",
            "def g():\n    use({1})\ncall(g)",
            "d.update(k={1})",
        ]
    ),
    places,
    expressions.map(lambda code: code.replace("'", '"')),
)


@st.composite
def cells(draw):
    given = draw(st.dictionaries(st.sampled_from(KEYS), expressions))
    gap, equals = (
        draw(st.sampled_from([" ", "\n    ", "  # note\n\t"])),
        draw(st.sampled_from(["=", " = "])),
    )
    items = ["'out'", *(f"{key}{equals}{code}" for key, code in given.items())]
    call = f"TrainingArguments({gap}{f',{gap}'.join(items)}{draw(st.sampled_from(['', ',', gap]))})"
    around = st.lists(statements, max_size=3)
    return [START, *draw(around), call, *draw(around)]


changes = st.fixed_dictionaries(
    {KEYS[0]: st.integers(1, 99)},
    optional={KEYS[1]: st.integers(1, 99), "optim": st.text(), "bf16": st.booleans()},
)


def executed(code, coin):
    """The trainer's arguments, and all else that the script hands out."""
    given, uses = {}, []
    names = {
        "TrainingArguments": lambda output_dir, **keywords: given.update(keywords),
        "use": lambda *values: uses.append(values),
        "call": lambda function: function(),
        "coin": lambda: coin,
    }
    exec(code, names)
    return given, uses


def check(document, new, code_of):
    edited = document.edit({(key,): value for key, value in new.items()})
    for coin in (0, 1):
        given, uses = executed(code_of(document.raw), coin)
        read = {key: value for key, value in document.data.items() if key in KEYS}
        assert read.keys() == given.keys()
        assert all(isinstance(read[key], Computed) or read[key] == given[key] for key in given)
        assert executed(code_of(edited.raw), coin) == (given | new, uses)
    return edited


@seeded
@given(cells(), changes, st.sampled_from(["\n", "\r\n", "\r"]))
def test_an_edited_script_differs_by_the_changes_alone(cells, new, ending):
    raw = "\n".join(cells).replace("\n", ending).encode()
    check(parse_document(raw, Path("train.py")), new, bytes.decode)


@seeded
@given(cells(), changes, st.booleans(), st.booleans(), st.sampled_from([None, 1]))
def test_an_edited_notebook_keeps_its_layout(cells, new, as_lines, is_ascii, indent):
    def dumped(sources):
        listed = [
            {"cell_type": "code", "outputs": [{"text": ["é\n"]}], "source": source}
            for source in (text.splitlines(True) if as_lines else text for text in sources)
        ]
        return json.dumps({"cells": listed}, indent=indent, ensure_ascii=is_ascii).encode()

    def sources(raw):
        return ["".join(cell["source"]) for cell in json.loads(raw)["cells"]]

    document = parse_document(dumped(cells), Path("train.ipynb"))
    edited = check(document, new, lambda raw: "\n".join(sources(raw)))
    assert edited.raw == dumped(sources(edited.raw))

"""Shell scripts are read as bash runs them, and edited by the listed changes alone."""

import codecs
from pathlib import Path

import pytest

from gpufit import GpufitError
from gpufit.documents import REMOVE, Computed, parse_document
from tests.bash import commands_of, needs_bash

BATCH = ("batch_size",)


def script(text, line=None):
    return parse_document(text.encode(), Path("run.sh"), line)


# In each, bash starts the training with a batch of 12.
AS_BASH_RUNS_IT = {
    "continuations": "python train.py \\\n\t--lr 1e-3\\\n  --batch_size 12 \\\n\necho done\n",
    "a word over two lines": "python train.py --batch_\\\nsize 1\\\n2",
    "the last assignment": "B=4\nB=12 # raised\n# B=64\npython train.py --batch_size=${B}\nB=1\n",
    "quotes": 'B=\'12\'\npython train.py "--batch_size" "$B" --name \'a  b\'"  $B\\""c\\ d \'\'\n',
    "defaults": ': ${A:=3}\nB=${1:-4}\nC=${C:-"$A"}\npython train.py --batch_size $((B * C)) "$@"',
    "a default by a test": 'if [ -z "$B" ]; then B=12; fi\npython train.py --batch_size $B',
    "arithmetic": "T=100; G=2\nlet B=T/G/4\n((B += 1))\n"
    "python train.py --batch_size $[(B - 1) % 13]",
    "expr": "G=2\npython train.py --batch_size $(expr 24 / $G)",
    "flags in a string": 'A="\n --lr 1 \\\n --batch_size 12"\nA+=" --fp16"\npython train.py $A',
    "an array": 'A=(--name "a b"  # why\n --batch_size 12)\nA+=(--x)\npython train.py "${A[@]}"',
    "an item": "S=(4 12 24); i=1\npython train.py --batch_size ${S[$i]}",
    "a named item": "declare -A S=([big]=4 ['small']=12); M=small\n"
    "python train.py --batch_size ${S[$M]}",
    "eval": "B=12\nC=\"python train.py --batch_size $B --name 'a b'\"\necho $C\neval $C",
    "bash -c": 'B=12\nC="python train.py"\nsrun bash -c "$C --batch_size $B"',
    "a here-document": "B=12\nbash <<END\npython train.py --batch_size $B\nEND\n",
    "a function": "B=1\nf() { local B=$1; python train.py --batch_size $B; }\nf 12\n",
    "a branch that is known": "M=s\nif [ $M = l ]; then B=2; elif [[ $M == s ]]; then B=12\n"
    "else B=1; fi\npython train.py --batch_size $B",
    "a pattern": 'D=0,1\nif [[ $D != *","* ]]; then B=1; else B=12; fi\n'
    "python train.py --batch_size $B",
    "case": "M=s\ncase $M in l|xl) B=2;; s*) B=12;; *) B=1;; esac\npython train.py --batch_size $B",
    "options that nobody gives": "B=12\nwhile [[ $# -gt 0 ]]; do case $1 in -b) B=$2;; esac; "
    "shift; done\nwhile getopts b: o; do B=$OPTARG; done\npython train.py --batch_size $B",
    "a subshell": "B=12\n(B=3)\necho | B=4\npython train.py --batch_size $B",
    "a prefix": "B=12\nB=3 python train.py --batch_size $B",
    "after a redirection": "python train.py > log 2>&1 --batch_size 12",
    "a comment in backticks": "python train.py `# small` \\\n --batch_size 12",
    "variables in a path": "A=x B=12\nO=$A/$B.$A-$B/y\n"
    "python train.py --o $O/$A.$B --batch_size $B",
    "after a pipeline": "B=1\necho | cat | cat\nB=12\npython train.py --batch_size $B > log",
    "after exit": "python train.py --batch_size 12\nexit\npython train.py --batch_size 3",
    "an alternative": "F=1\npython train.py ${F:+--batch_size 12} ${G:+--other 3}",
    "not ASCII": "# Größe: 大きい\nN=é\npython train.py --name $N… --batch_size 12",
}


@needs_bash
@pytest.mark.parametrize("name", AS_BASH_RUNS_IT)
def test_reads_and_edits_the_words_that_bash_passes(name):
    document = script(AS_BASH_RUNS_IT[name])
    (words,) = commands_of(document.text)
    assert list(document.program.words)[-len(words) :] == words
    assert document.data["batch_size"] == 12

    (edited,) = commands_of(document.edit({BATCH: 3}).text)
    changed = [(old, new) for old, new in zip(words, edited, strict=True) if old != new]
    assert changed in ([("12", "3")], [("--batch_size=12", "--batch_size=3")])


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("B=8  # tuned\nR --batch_size $B", {BATCH: 2}, "B=2  # tuned\nR --batch_size $B"),
        (
            'B=${B:-8}\necho $B\nR --batch_size "$B"',
            {BATCH: 2},
            'B=${B:-2}\necho $B\nR --batch_size "$B"',
        ),
        # The variable also does something else, so it stays.
        ("B=8\nR --batch_size $B --out o$B", {BATCH: 2}, "B=8\nR --batch_size 2 --out o$B"),
        ("B=8\nR --batch_size $B > $B.log", {BATCH: 2}, "B=8\nR --batch_size 2 > $B.log"),
        (
            'B=8\nR --batch_size="$B"\npython eval.py -b $B',
            {BATCH: 2},
            'B=8\nR --batch_size="2"\npython eval.py -b $B',
        ),
        (
            "B=8\nexport RUN=b$B\nR --batch_size $B",
            {BATCH: 2},
            "B=8\nexport RUN=b$B\nR --batch_size 2",
        ),
        (
            "B=8\nR --batch_size $B --id $(name $B)",
            {BATCH: 2},
            "B=8\nR --batch_size 2 --id $(name $B)",
        ),
        ("B=8\nR --batch_size $B --id ${B/8/x}", {BATCH: 2}, "B=8\nR --batch_size 2 --id ${B/8/x}"),
        ("B=8\nR --batch_size $B --eval $B", {BATCH: 2}, "B=8\nR --batch_size 2 --eval $B"),
        (
            "B=8\nR --batch_size $B --eval $B",
            {BATCH: 2, ("eval",): 2},
            "B=2\nR --batch_size $B --eval $B",
        ),
        (
            "B=8\nR --steps $((32 / B)) --batch_size $B",
            {("steps",): 16, BATCH: 2},
            "B=2\nR --steps $((32 / B)) --batch_size $B",
        ),
        (
            'A="--batch_size 8"\nR $A\npython eval.py $A',
            {BATCH: 2},
            'A="--batch_size 8"\nR --batch_size 2\npython eval.py $A',
        ),
        ("B=8\nRUN=$B R --batch_size $B", {BATCH: 2}, "B=8\nRUN=$B R --batch_size 2"),
        (
            "B=8\nexport N=$((B*2))\nR --batch_size $B",
            {BATCH: 2},
            "B=8\nexport N=$((B*2))\nR --batch_size 2",
        ),
        (
            "B=8\nif true; then R --batch_size $B; else srun R --batch_size $B; fi",
            {BATCH: 2},
            "B=2\nif true; then R --batch_size $B; else srun R --batch_size $B; fi",
        ),
        ("B=$1\nR --batch_size $B", {BATCH: 2}, "B=$1\nR --batch_size 2"),
        # New flags are written like their neighbour.
        (
            "R \\\n\t--batch-size=8 \\\n\t--lr=1 | tee x",
            {("grad_steps",): 4, ("amp",): True},
            "R \\\n\t--batch-size=8 \\\n\t--amp \\\n\t--grad-steps=4 \\\n\t--lr=1 | tee x",
        ),
        (
            'A=(\n  --batch_size "8"  # why\n)\nR "${A[@]}"',
            {("steps",): 4},
            'A=(\n  --steps 4\n  --batch_size "8"  # why\n)\nR "${A[@]}"',
        ),
        (
            'A="--batch_size 8"\nR $A "$@"',
            {("steps",): 4},
            'A="--batch_size 8 --steps 4"\nR $A "$@"',
        ),
        ("R --batch_size 8 --amp false", {("amp",): True}, "R --batch_size 8 --amp true"),
        (
            "R --batch_size 8 \\\n  --bf16 \\\n  --x",
            {("bf16",): False},
            "R --batch_size 8 \\\n  --x",
        ),
        (
            "R --model_name_or_path m --bf16",
            {("bf16",): False},
            "R --model_name_or_path m --bf16 False",
        ),
        (
            "R --model_name_or_path m --no_bf16",
            {("bf16",): True},
            "R --model_name_or_path m --bf16",
        ),
        ('R --fsdp "a b" --batch_size 8', {("fsdp",): REMOVE}, "R --batch_size 8"),
        (
            "R --batch_size 8 --k '{\"a\": 1}'",
            {("k", "b"): False},
            'R --batch_size 8 --k \'{"a": 1, "b": false}\'',
        ),
        (
            "D=c\nR --batch_size 8 --f $D/a.json",
            {("f",): "c/b.json"},
            "D=c\nR --batch_size 8 --f $D/b.json",
        ),
    ],
)
def test_an_edit_goes_where_a_person_would_make_it(before, changes, after):
    before, after = (text.replace("R ", "python train.py ") for text in (before, after))
    assert script(before).edit(changes).text == after


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: text.removesuffix("\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
    ],
    ids=["CRLF", "BOM", "tabs", "no last newline", "UTF-16", "Windows-1252"],
)
def test_a_script_as_people_save_it_gives_the_same_result(saved):
    text = "#!/bin/bash\n# café\nB={}\ncat <<E\nx\nE\npython train.py \\\n    --batch_size $B{}\n"
    document = parse_document(saved(text.format(16, "")), Path("run.sh"))
    assert (document.data, document.line(BATCH)) == ({"batch_size": 16}, 8)
    edited = document.edit({BATCH: 4, ("steps",): 4})
    assert edited.raw == saved(text.format(4, " \\\n    --steps 4"))


@pytest.mark.parametrize(
    ("text", "described"),
    [
        ("B=$(cat size)\nR $B", "$(cat size)"),
        ("R `nproc`", "`nproc`"),
        ("R $1", "$1"),
        ("R $FROM_OUTSIDE", "$FROM_OUTSIDE"),
        ("R $((2 * N))", "$((2 * N))"),
        ("for b in 8 16; do R $b; done", "each of 8 16"),
        ("B=8\nif grep -q a b; then B=16; fi\nR $B", "16 or 8"),
        ("B=8\n[ -f big ] && B=16\nR $B", "16 or 8"),
        ("B=8\nwhile true; do R $B; B=$((B * 2)); done", "8 or a later value"),
        ("B=8\nread B\nR $B", "input"),
        ("f() { R $1; }\nf 8\nf 16", "8 or 16"),
    ],
)
def test_what_only_a_run_could_tell_is_never_guessed(text, described):
    document = script(text.replace("R ", "python train.py --batch_size "))
    assert document.data["batch_size"] == Computed(value=described)


def test_reads_the_variables_of_a_sourced_file_but_never_edits_it(write):
    write("B=12\n", "sizes.sh")
    document = script("B=4\nsource sizes.sh\npython train.py --batch_size $B\n")
    assert document.data["batch_size"] == 12
    assert document.edit({BATCH: 2}).text.endswith("sizes.sh\npython train.py --batch_size 2\n")


TWO_RUNS = """python prepare.py --batch_size 1
python train.py --batch_size 8
python train.py \\
 --batch_size 4
"""


def test_two_training_commands_are_told_apart_by_their_lines():
    with pytest.raises(GpufitError, match="2 training commands, on lines 2, 3") as refusal:
        script(TWO_RUNS)
    assert "--line 2" in refusal.value.hint
    edited = script(TWO_RUNS, line=4).edit({BATCH: 2, ("steps",): 2})
    assert edited.text == TWO_RUNS.replace("size 4", "size 2 \\\n --steps 2")


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        ("#!/bin/sh\n# nothing\n", "empty", None),
        ("ls\nbash inner.sh\n", "no training command", None),
        ('ls\npython train.py --name "a --batch_size 8\n', "not valid Bash", 2),
        ('export A="b\npython train.py --batch_size 8\n', "not valid Bash", 1),
        ("python train.py \\\n # --x \\\n --batch_size 8\n", "flags from line 3", 1),
        ("python train.py --lr 1 \\ \n --batch_size 8\n", "flags from line 2", 1),
        (f"A={'x' * 9999}\n" + "A=$A$A\n" * 40 + "python train.py", "expand to too much", 11),
        (
            "f0() { :; }\n" + "".join(f"f{n + 1}() {{ f{n}; f{n}; }}\n" for n in range(30)) + "f30",
            "too much",
            ...,
        ),
        ("( " * 200 + "python train.py" + " )" * 200, "nested more than 100", 1),
        ("python train.py --a " + "${A:-" * 2000 + "}" * 2000, "nested more than 100", ...),
    ],
    ids=lambda value: str(value)[:25],
)
def test_bad_input_names_its_cause_and_line(text, cause, line):
    with pytest.raises(GpufitError, match=cause) as refusal:
        script(text)
    assert refusal.value.hint
    assert line in (..., refusal.value.line)


def test_a_script_is_known_by_its_first_line_and_may_hold_placeholders():
    text = b"#!/usr/bin/env bash\nDATA=<your data>_text\npython train.py --d <path> --batch_size 8"
    assert parse_document(text, Path("launch")).data == {"d": "<path>", "batch_size": 8}

"""Whatever the script looks like, real bash sees the edits that were asked for and no others."""

from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from gpufit.documents import parse_document
from tests.bash import commands_of, flags_of, needs_bash

NAMES = ["batch_size", "steps", "length", "name"]
SOURCES = ["{}", "'{}'", '"{}"', "${{UNSET:-{}}}", "${{1:-{}}}", "$(({} * 1))", "$SHARED"]
USES = ["${}", "${{{}}}", '"${}"', '"${{{}}}"', "$(({} + 0))"]
BYSTANDERS = [
    "",
    "# python train.py --batch_size 999",
    'echo "$V0" | cat | cat',
    "record $V0 out/$V1.$V2-x",
    'python eval.py --batch_size "$V0" > log',
    "record $(( ${V0:-1} * 2 ))",
    '[ "${V0:-0}" -gt 8 ] && record large || record small',
    "for s in 1 2; do record $s $SHARED; done",
]
FRAMES = [
    "python train.py{gap}{flags}",
    "X=1 srun python -u train.py{gap}{flags} 2>&1 | cat",
    'ARGS=(\n  {items}\n)\ntorchrun --nproc_per_node 1 train.py "${{ARGS[@]}}"',
    "main() {{\n  python train.py{gap}{flags}\n}}\nmain",
    "for seed in 1; do\n  python train.py --seed $seed{gap}{flags}\ndone",
]
# Text that a shell would like to run, expand or split.
TEXTS = st.text(" a$`\\\"';&|(){}*#~!é<>\t", min_size=1, max_size=8).map(lambda text: f"x{text}")


@st.composite
def scripts(draw):
    lines, flags = ["SHARED=6"], []
    for number, name in enumerate(NAMES[: draw(st.integers(1, 4))]):
        value = draw(st.sampled_from(SOURCES)).format(draw(st.integers(1, 64)))
        if draw(st.booleans()):
            lines.append(f"{draw(st.sampled_from(['', 'export ']))}V{number}={value}")
            value = draw(st.sampled_from(USES)).format(f"V{number}")
        flags.append(f"--{name}{draw(st.sampled_from(' ='))}{value}")
    flags, gap = draw(st.permutations(flags)), draw(st.sampled_from([" ", " \\\n    ", "\t\\\n\t"]))
    frame = draw(st.sampled_from(FRAMES))
    command = frame.format(gap=gap, flags=gap.join(flags), items="  # why\n  ".join(flags))
    before, after = draw(st.sampled_from(BYSTANDERS)), draw(st.sampled_from(BYSTANDERS))
    return "\n".join([*lines, before, command, after]) + draw(st.sampled_from(["", "\n"]))


def split(commands):
    (training,) = [words for words in commands if "train.py" in words]
    return flags_of(training[training.index("train.py") :]), [
        words for words in commands if words is not training
    ]


@needs_bash
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    scripts(),
    st.dictionaries(st.sampled_from([*NAMES, "new"]), st.integers(1, 99) | TEXTS, min_size=1),
)
def test_bash_sees_only_the_listed_changes(text, changes):
    document = parse_document(text.encode(), Path("run.sh"))
    flags, others = split(commands_of(text))
    assert {name: str(value) for name, value in document.data.items() if name[0] != "-"} == flags

    edits = {(name,): value for name, value in changes.items()}
    edited = document.edit(edits)
    wanted = flags | {name: str(value) for name, value in changes.items()}
    assert split(commands_of(edited.text)) == (wanted, others)

    with_returns = parse_document(text.replace("\n", "\r\n").encode(), Path("run.sh"))
    assert with_returns.edit(edits).text == edited.text.replace("\n", "\r\n")

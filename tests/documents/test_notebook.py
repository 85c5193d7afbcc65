"""Notebooks: their magics, their JSON, and the commands that they start."""

import json

import pytest

import gpufit
from gpufit.core.errors import GpufitError
from gpufit.documents import Computed, read_document

BATCH = "per_device_train_batch_size"
RUN = f"args = TrainingArguments(\n    {BATCH}=16,\n)\nTrainer(model, args).train()"


def notebook(*sources, outputs=()):
    cells = [{"cell_type": "markdown", "source": [f"Set `{BATCH}=1`."]}] + [
        {"cell_type": "code", "outputs": [*outputs], "source": source.splitlines(True)}
        for source in sources
    ]
    return json.dumps({"cells": cells, "metadata": {"é": 1.0}, "nbformat": 4}, indent=1) + "\n"


def line_of(text, words):
    return text[: text.index(words)].count("\n") + 1


@pytest.mark.parametrize(
    "cell",
    [
        "%load_ext autoreload\n!pip install a \\\n  b's\nTrainer?",
        "pip install -q trl\ncd my-project",
        "%%capture\nif missing:\n    !pip install trl\nelse:\n    %env A=1",
        f"%%bash\necho 'it is\n{BATCH}=2'",
        f"%%writefile other.py\nTrainingArguments({BATCH}=2)",
        "gpus = !nvidia-smi\n%time load()",
        "text = '''\n!not a magic\n'''\nodd = (7\n% 2\n!= 0)",
        "  indented = 1\n  more = 2",
        "await load()",
    ],
)
def test_passes_over_what_is_not_python(load, cell):
    document = load(notebook(cell, RUN), "a.ipynb")
    assert document.data[BATCH] == 16
    assert not any("valid Python" in doubt.message for doubt in document.program.doubts)
    assert len(document.parsed.code.splitlines()) == len(f"{cell}\n{RUN}".splitlines())
    assert document.edit({(BATCH,): 2}).text == notebook(cell, RUN.replace("16", "2"))


def test_its_code_runs_as_a_script(load):
    cell = "text = '''\n!kept\n'''\nif text:\n    !ls\n%time odd = (7\n% 2)\nfiles = !ls"
    names = {}
    exec(load(notebook(cell), "a.ipynb").parsed.code, names)
    assert (names["text"], names["odd"], names["files"]) == ("\n!kept\n", 1, [])


def test_a_broken_cell_is_a_doubt_unless_it_may_set_the_run(load):
    doubts = load(notebook("print('open", RUN), "a.ipynb").program.doubts
    assert any("Cell 2 is not valid Python" in doubt.message for doubt in doubts)
    text = notebook("x = 1\nbatch_size = 4 4", RUN)
    with pytest.raises(GpufitError, match="in cell 2, the code is not valid Python") as raised:
        load(text, "a.ipynb")
    assert raised.value.line == line_of(text, "4 4")


def test_names_the_cells_and_the_lines_of_two_runs(write):
    text = notebook(RUN, RUN.replace("16", "8").replace("args =", "args  ="))
    path, second = write(text, "a.ipynb"), line_of(text, "args  =")
    with pytest.raises(
        GpufitError, match=f"cell 2, line {line_of(text, 'args =')}; cell 3, line {second}"
    ):
        read_document(path)
    document = read_document(path, second)
    assert document.line((BATCH,)) == line_of(text, "=8")
    assert document.edit({("bf16",): True, (BATCH,): 1}).data[BATCH] == 1


@pytest.mark.parametrize("run", [RUN.replace("16", "f()"), f"!python a.py --{BATCH} $(f)"])
def test_names_the_cell_of_a_batch_that_only_a_run_could_settle(write, run):
    path = write(notebook("%pip install trl", run), "a.ipynb")
    with pytest.raises(GpufitError, match=r"\(cell 3\), which only a run"):
        gpufit.optimize(path, gpu="4050")


def test_a_notebook_on_one_line_counts_the_lines_of_its_code(write):
    path = write(json.dumps(json.loads(notebook(RUN, RUN.replace("16", "8")))), "a.ipynb")
    assert read_document(path, 5).data[BATCH] == 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (notebook(RUN)[:-30], "not valid JSON"),
        (notebook(RUN) + "}", "not valid JSON"),
        ('{"worksheets": []}', "not a notebook"),
        ("[]", "not a notebook"),
        ('{"cells": [1]}', "expecting a cell"),
        ('{"cells": [{"source": [1]}]}', "expecting a line"),
        ('{"metadata": ' + "[" * 200_000, "nested"),
        (notebook(), "no Python code"),
        (notebook("#" * 5_000_000), "larger than 4 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_says_what_is_wrong_with_the_file(load, text, message):
    with pytest.raises(GpufitError, match=message):
        load(text, "a.ipynb")


def test_outputs_may_be_larger_than_a_config(load):
    outputs = [{"data": {"image/png": "A" * 5_000_000}}]
    edited = load(notebook(RUN, outputs=outputs), "a.ipynb").edit({(BATCH,): 2})
    assert edited.text == notebook(RUN.replace("16", "2"), outputs=outputs)


@pytest.mark.parametrize("start", ["!", "%%bash\n"])
def test_fits_the_command_that_it_starts(write, start):
    def launching(size, steps):
        flags = f"--batch_size {size} \\\n  --gradient_accumulation_steps {steps}"
        return notebook("!pip install torch\nname = 'é'", f"{start}python train.py \\\n  {flags}")

    path = write(launching(16, 2), "a.ipynb")
    assert read_document(path).line(("batch_size",)) == line_of(path.read_text(), "--batch_size")
    result = gpufit.optimize(path, gpu="4050", strategy="rules", batch_factor=0.25)
    assert result.output.read_text() == launching(4, 8)


@pytest.mark.parametrize("field", ["{BS}", "$BS", "'{cfg[\"size\"]}'"])
def test_fits_the_constant_that_it_hands_to_a_command(write, field):
    def launching(size, steps):
        python = f"BS = {size}\nname = 'a/long-name'\ncfg = {{'size': BS}}"
        flags = f"--model {{name}} --batch_size {field} \\\n --out $name --grad_accum {steps}"
        return notebook(python, f"!python train.py {flags}")

    path = write(launching(16, 2), "a.ipynb")
    assert read_document(path).data["model"] == "a/long-name"
    result = gpufit.optimize(path, gpu="4050", strategy="rules", batch_factor=0.25)
    assert result.output.read_text() == launching(4, 8)


@pytest.mark.parametrize(
    ("python", "flags", "edited"),
    [
        ("BS = 16\nload(BS)", "--batch_size $BS", "--batch_size 1"),
        ("BS = 16", "--batch_size {BS} --out run{BS}", "--batch_size 1 --out run{BS}"),
        ("BS = 8", "--batch_size={BS * 2} --a '{{}}'", "--batch_size=1 --a '{{}}'"),
        ("BS = choose()", "--batch_size {BS} --a 1", "--batch_size 1 --a 1"),
    ],
)
def test_edits_the_flag_if_the_constant_must_stay(edit, python, flags, edited):
    before, after = (notebook(python, f"!python train.py {text}") for text in (flags, edited))
    assert edit(before, {"batch_size": 1}, "a.ipynb") == after


def test_a_new_flag_leaves_the_field_before_it(edit):
    text = notebook("BS = 16", "!python train.py --batch_size {BS}")
    assert edit(text, {"steps": 2}, "a.ipynb") == text.replace("{BS}", "{BS} --steps 2")


@pytest.mark.parametrize(
    ("cells", "size"),
    [
        (["BS = 4", "!python train.py --batch_size $BS", "BS = 8"], 4),
        (["BS = 4", "%%bash\nBS=2\npython train.py --batch_size $BS"], 2),
        (["BS = 4", "!BS=2; python train.py --batch_size $BS --out $HOME"], 2),
        (["for BS in (4, 8):\n  !python train.py --batch_size {BS}"], Computed(value="$(BS)")),
    ],
)
def test_a_field_has_the_value_that_ipython_would_give_it(load, cells, size):
    assert load(notebook(*cells), "a.ipynb").data["batch_size"] == size


@pytest.mark.parametrize("commands", [1, 2])
def test_a_trainer_and_a_training_command_are_two_runs(write, commands):
    text = notebook(RUN, *[f"!python run_clm.py --{BATCH} 64 --do_train"] * commands)
    path, own, other = write(text, "a.ipynb"), line_of(text, "args ="), line_of(text, "!python")
    with pytest.raises(GpufitError, match="trains in Python"):
        read_document(path)
    assert [read_document(path, line).data[BATCH] for line in (own, other)] == [16, 64]


def test_a_command_that_does_not_train_is_no_second_run(load):
    text = notebook("!python setup.py", RUN, "!python evaluate.py --batch_size 64")
    assert load(text, "a.ipynb").data[BATCH] == 16


def test_says_what_to_do_with_a_script_that_a_cell_writes(load):
    with pytest.raises(GpufitError, match=r"in t\.py, which cell 2 writes"):
        load(notebook(f"%%writefile t.py\n{RUN}\nloss.backward()", "!python t.py"), "a.ipynb")

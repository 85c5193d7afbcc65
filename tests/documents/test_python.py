"""Home-made Python files: what is read in them, and where an edit goes."""

from textwrap import dedent

import pytest

import gpufit
from gpufit.core.errors import GpufitError
from gpufit.documents import Computed
from gpufit.documents.python.options import script_options

KINDS = {
    "assignments": "batch_size = 64\nbatch_size = 3 * 4\ngradient_accumulation_steps = 5 * 8",
    "class": "class CFG:\n    batch_size = 12\n    grad_accum = 40",
    "class with an initializer": """
        class Config:
            def __init__(self, batch_size=12):
                self.batch_size = batch_size
                self.accum_steps = 40
    """,
    "dataclass": """
        from dataclasses import dataclass, field
        @dataclass
        class Optimization:
            accumulation_steps: int = field(default=40, metadata={"help": "steps"})
        @dataclass
        class TrainConfig:
            batch_size: int = 2
            optimization: Optimization = field(default_factory=Optimization)
        def main():
            train(TrainConfig(12))
        main()
    """,
    "click": """
        import click
        @click.command()
        @click.option("-b", "--batch-size", default=12)
        @click.option("--accumulate", "accum_steps", type=int, default=40)
        @click.option("--augment/--no-augment", default=True)
        def main(batch_size, accum_steps, augment):
            DataLoader(train_set, batch_size=batch_size)
        main()
    """,
    "typer": """
        import typer
        def main(batch_size: int = typer.Option(12, help="per GPU"), accum_steps: int = 40):
            DataLoader(train_set, batch_size=batch_size)
        typer.run(main)
    """,
    "absl": """
        from absl import app, flags
        FLAGS = flags.FLAGS
        flags.DEFINE_integer("batch_size", 12, "per GPU")
        _STEPS = flags.DEFINE_integer("accum_steps", default=40, help="steps")
        def main(argv):
            DataLoader(train_set, batch_size=FLAGS.batch_size)
        app.run(main)
    """,
    "a launcher's arguments": """
        from accelerate import notebook_launcher
        class Config:
            train_batch_size = 12
            gradient_accumulation_steps = 40
        config = Config()
        args = (config, model)
        notebook_launcher(loop, args)
    """,
    "a name that the loop uses again": """
        batch_size, accum_steps = 12, 40
        for batch in DataLoader(train_set, batch_size=batch_size):
            batch_size = batch["pixels"].shape[0]
    """,
    "loaders that only show samples": """
        accum_steps = 40
        first = DataLoader(train_set, batch_size=64)
        show(next(iter(first)))
        model.train()
        loader = DataLoader(train_set, batch_size=8)
        show(next(iter(loader)))
        loader = DataLoader(train_set, batch_size=12)
    """,
    "an imported loader": """
        from data import create_dataloader
        accum_steps = 40
        train_loader = create_dataloader(text, batch_size=12)
    """,
    "argparse": """
        import argparse
        def parse():
            parser = argparse.ArgumentParser()
            group = parser.add_argument_group("training")
            group.add_argument("-b", "--batch-size", type=int, default=64)
            group.add_argument("--accum-iter", type=int, default="40")
            parser.set_defaults(batch_size=12)
            return parser.parse_args()
    """,
    "an option that the script writes over": """
        parser.add_argument("--batch_size", default=64)
        parser.add_argument("--accum_iter", default=40)
        args = parser.parse_args()
        args.batch_size = 12
    """,
    "dicts": "config = dict(train={'batch_size': 12, 'grad_accum': 40}, val={'batch_size': 1})",
    "a dict for the log": """
        batch_size, grad_accum = 12, 40
        logged = {"batch_size": batch_size, "grad_accum": grad_accum}
    """,
    "yacs": """
        from yacs.config import CfgNode as CN
        _C = CN()
        _C.TRAIN = CN()
        _C.TRAIN.BATCH_SIZE = 12
        _C.TRAIN.ACCUMULATION_STEPS = 40
        def get_config(path):
            config = _C.clone()
            config.merge_from_file(path)
            return config
    """,
    "ml_collections": """
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.training = training = ml_collections.ConfigDict()
            training.batch_size = 12
            training.grad_accum = 40
            return config
    """,
    "a config from elsewhere": """
        cfg = get_cfg()
        cfg.train.batch_size = 12
        cfg.train.grad_accum = 40
    """,
    "a function's defaults": """
        def sample(batch_size=1): ...
        def train(batch_size=12, grad_accum=40): ...
        fire.Fire(train)
    """,
    "a loader": """
        ACCUM_STEPS = 40
        test_loader = DataLoader(test_set, batch_size=100)
        loader = DataLoader(images, 12, shuffle=True)
        for batch in loader:
            batch_size = len(batch)
    """,
    "steps that are shared among the GPUs": """
        batch_size = 12
        gradient_accumulation_steps = 40
        if is_distributed():
            gradient_accumulation_steps //= world_size
    """,
    "lightning": """
        import lightning as L
        data = MyDataModule(batch_size=12)
        L.Trainer(accumulate_grad_batches=40).fit(model, data)
    """,
}


def sizes(path):
    settings = gpufit.inspect(path).settings
    return settings["micro_batch"].value, settings["accumulation"].value


@pytest.mark.parametrize("kind", KINDS)
def test_reads_and_fits_each_kind(write, kind):
    path = write(dedent(KINDS[kind]), "train.py")
    assert sizes(path) == (12, 40)
    result = gpufit.optimize(path, gpu="4050", strategy="rules", batch_factor=0.5)
    assert sizes(result.output) == (6, 80)


@pytest.mark.parametrize(
    "code",
    [
        "x = f()",
        "import os\nx = int(os.environ.get('X', 8))",
        "from settings import X\nx = X",
        "x = 8\nif f():\n    x = 4",
        "x = 8 if f() else 4",
        "x = 8\nfor _ in f():\n    x *= 2",
        "for x in [8, 16]:\n    pass",
        "while f():\n    x = 4\n    if g():\n        break\n    x = 8",
        "x = 8\ntry:\n    f()\nexcept OSError:\n    x = 4",
        "x = 8\nmatch f():\n    case 1:\n        x = 4",
        "x = 8\ndef g():\n    global x\n    x = 4\nf(g)",
        "d = {'a': 8}\nd.update(f())\nx = d['a']",
        "d = {'a': 8}\nd[f()] = 4\nx = d['a']",
        "d = {'a': 8, **f()}\nx = d['a']",
        "d = {'a': 8}\ndef g():\n    if f():\n        return\n    d['a'] = 4\ng()\nx = d['a']",
        "def g():\n    if f():\n        return 4\n    return 8\nx = g()",
        "def g(a=8):\n    return a\nx = g(**f())",
        "p.add_argument('--a', default=8)\nx = p.parse_args(['--a', '4']).a",
        "x = 9**9**9",
        "x = 1 << 10**9",
        "x = 'a' * 10**12",
        "x = f'{1:{10**10}}'",
        "x = 'ab'\n" + "x = x + x\n" * 60,
        "def g(n):\n    return g(n) + g(n)\nx = g(1)",
    ],
)
def test_guesses_nothing(load, code):
    assert isinstance(load(f"{code}\nbatch_size = x", "a.py").data["batch_size"], Computed)


@pytest.mark.parametrize(
    "code",
    [
        "big = False\nx = 4\nif not big:\n    x = 8",
        "x = 4\nif __name__ == '__main__':\n    x = 8",
        "x = 8\nif f():\n    x = 4\n    raise ValueError",
        "if f():\n    x = 8\nelse:\n    x = 8",
        "x = {'small': 8, 'large': 2}['SMALL'.lower()]",
        "x = max(1, int(2**5 / 4))",
        "x = 4\nx *= 2",
        "x = 8\ndef never_called():\n    global x\n    x = 4",
        "class A:\n    n = 4\nclass B(A):\n    def twice(self):\n        return 2 * self.n\n"
        "x = B().twice()",
    ],
)
def test_follows_what_can_be_known(load, code):
    assert load(f"{code}\nbatch_size = x", "a.py").data["batch_size"] == 8


def test_a_batch_that_the_code_works_out_is_settled_by_set(write):
    path = write("import os\nbatch_size = int(os.environ['BS'])  # per GPU\n", "train.py")
    with pytest.raises(GpufitError, match="only a run") as raised:
        gpufit.optimize(path, gpu="4050")
    assert raised.value.line == 2
    assert "--set micro_batch=N" in raised.value.hint
    result = gpufit.optimize(
        path, gpu="4050", values={"micro_batch": 8}, strategy="rules", batch_factor=0.5
    )
    assert result.output.read_text() == "import os\nbatch_size = 4  # per GPU\n"


def test_says_what_follows_the_batch(write):
    path = write("batch_size = 8\nmax_iters = 800 // batch_size\n", "train.py")
    result = gpufit.optimize(path, gpu="4050", strategy="rules", batch_factor=0.5)
    assert result.output.read_text() == "batch_size = 4\nmax_iters = 800 // batch_size\n"
    assert any("max_iters" in warning for warning in result.warnings)


def test_edits_the_batch_and_not_its_copy_in_a_librarys_config(write):
    code = (
        "per_device_train_batch_size = 16\nconfig = f()\n"
        "config['train_micro_batch_size_per_gpu'] = per_device_train_batch_size\n"
    )
    result = gpufit.optimize(write(code, "a.py"), gpu="4050", strategy="rules", batch_factor=0.5)
    assert result.output.read_text() == code.replace("16", "8")


@pytest.mark.parametrize(("other", "length"), [(128, 128), (64, None)])
def test_a_loop_of_its_own_has_the_length_that_its_tokenizers_agree_on(load, other, length):
    cuts = "".join(f"tokenizer(texts, truncation=True, max_length={n})\n" for n in (128, other))
    assert load(f"batch_size = 8\n{cuts}", "a.py").data.get("max_length") == length


def test_adds_no_key_to_a_home_made_file(load):
    assert not load("batch_size = 8\n", "a.py").parsed.can_write(("grad_accum",))


def test_reads_the_arguments_of_ultralytics(write):
    code = "from ultralytics import YOLO\nYOLO('yolo11n.pt').train(data='birds.yaml', imgsz=640)\n"
    result = gpufit.optimize(write(code, "a.py"), gpu="4050", strategy="rules", batch_factor=0.5)
    assert result.output.read_text() == code.replace("640", "640, batch=8")


@pytest.mark.parametrize(
    "variant",
    [
        lambda raw: raw.replace(b"\n", b"\r\n"),
        lambda raw: raw.replace(b"\n", b"\r"),
        lambda raw: b"\xef\xbb\xbf" + raw,
        lambda raw: raw.replace(b"    ", b"\t"),
        lambda raw: raw.replace(b"class", b"\x0c\nclass"),
        lambda raw: raw.replace(b"name", "名前\u2028😀".encode()),
        lambda raw: raw.replace(b"name", b"caf\xe9"),
        lambda raw: raw.rstrip(),
        lambda raw: raw.decode().encode("utf-16"),
    ],
)
def test_keeps_every_other_byte(load, variant):
    raw = b"# name\npattern = '\\d'\nclass CFG:\n    run = 'name'; batch_size = 32\n"
    edited = load(variant(raw), "a.py").edit({("CFG", "batch_size"): 4})
    assert edited.raw == variant(raw.replace(b"32", b"4"))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = " + "[" * 150 + "]" * 150, "nested"),
        ("x = " + "(" * 5000 + ")" * 5000, "nested"),
        ("x = " + "-" * 100_000 + "1", "nested"),
        ("x = 1" + " + 1" * 100_000, "nested"),
        ("x = {}\n" + "x = {'a': x}\n" * 200, "nested"),
        ("x = ['a' * 9000]\n" + "x = [x, x]\n" * 40, "expand"),
        ("x = " + "9" * 400, "digits"),
        ("# nothing\n", "empty"),
        ("x = 1\nprint 'old'\n", "not valid Python"),
    ],
    ids=lambda text: text[:20],
)
def test_refuses_what_is_past_the_limits(load, code, message):
    with pytest.raises(GpufitError, match=message):
        load(code, "a.py")


PARSER = """import argparse
SIZE = 8
parser = argparse.ArgumentParser()
parser.add_argument("-b", "--batch-size", type=int, default=SIZE)
parser.add_argument("--no-amp", dest="amp", action="store_false")
"""


def test_lists_a_scripts_options(write):
    found = script_options(write(f"{PARSER}args = parser.parse_args()", "train.py"))
    batch, amp = found.options["batch_size"], found.options["amp"]
    assert (batch.flags, batch.default, batch.line, batch.sets) == (
        ("-b", "--batch-size"),
        8,
        4,
        None,
    )
    assert (amp.default, amp.sets) == (True, False)
    assert found.is_complete


@pytest.mark.parametrize(
    "rest",
    [
        "add_more(parser)\nparser.parse_args()",
        "parser.parse_known_args()",
        "parser.add_argument(f'--{name}')\nparser.parse_args()",
        "argparse.ArgumentParser(parents=[parser, common()]).parse_args()",
        "get_parser().parse_args()",
        "",
    ],
)
def test_knows_when_there_may_be_more_options(write, rest):
    assert not script_options(write(PARSER + rest, "train.py")).is_complete


def test_the_constants_above_a_configurator_are_options(write):
    code = "steps = 5 * 8\nexec(open('configurator.py').read())\nlater = 1\n"
    found = script_options(write(code, "train.py"))
    assert {name: option.default for name, option in found.options.items()} == {"steps": 40}
    assert found.needs_equals
    assert script_options(write("print(1)", "plain.py")) is None


def test_a_total_that_code_may_share_among_gpus_gives_no_accumulation(write):
    path = write("batch_size = 120\nmicro_batch_size = 5\n", "pretrain.py")
    for values, steps in (({}, None), ({"world_size": 4}, 6)):
        assert gpufit.inspect(path, values=values).settings["accumulation"].value == steps

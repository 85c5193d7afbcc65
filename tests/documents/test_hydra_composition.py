"""An app's config is what Hydra itself composes, and is refused where Hydra refuses it."""

import math

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from gpufit.core.errors import GpufitError
from gpufit.documents import Computed
from gpufit.documents.hydra import find_app, spell_override_value
from gpufit.documents.hydra.grammar import parse_override
from gpufit.documents.values import differences
from tests.hydra_trees import TEMPLATE, RandomTree, by_hydra, trips_hydra, write_tree

SCRIPT = "import hydra\n@hydra.main('conf', {!r}, version_base={!r})\ndef main(cfg): ...\n"
PARTS = {"db/a.yaml": "x: 1\n", "db/b.yaml": "x: 2\ny: 2\n", "db/engine/fast.yaml": "z: 3\n"}


@pytest.fixture
def app(tmp_path):
    def app(files, name="config", version_base="1.3"):
        write_tree(tmp_path / "conf", files)
        write_tree(tmp_path, {"train.py": SCRIPT.format(name, version_base)})
        return find_app(tmp_path / "train.py", {})

    return app


def assert_same(ours, hydras):
    assert list(differences(ours, hydras)) == []


@pytest.mark.parametrize(
    "files",
    [
        {"config.yaml": "defaults: [{db: a}]\ndb: {x: 5}\nlr: 1e-3\ntext: '1e-3'"},
        {"config.yaml": "defaults: [_self_, {db: [a, b]}, {optional e: f}]\ndb: {x: 5}"},
        {"config.yaml": "defaults: [{db@one: a}, {db@two.x: b.yaml}, db/engine/fast@_here_]"},
        {"config.yaml": "defaults: [{db/engine: '${db}'}, {db: a}]", "db/engine/a.yaml": "z: 4"},
        {"config.yaml": "defaults: [base, {override db: b}]", "base.yaml": "defaults: [db: a]"},
        {"config.yaml": "defaults: [{db: c}]", "db/c.yaml": "defaults: [a, engine: fast, /db/b]"},
        {"config.yaml": "defaults: [{db: c}]", "db/c.yaml": "\n# @package top.db\nx: 1"},
        {"config.yaml": "defaults: [{db: c}]", "db/c.yaml": "# A note.\n# @package top\nx: 1"},
        {"config.yaml": "defaults: [{db: c}, {e: f}]", "db/c.yaml": "- 1\n- 2", "e/f.yaml": ""},
        {"config.yaml": "defaults: [{db: a}, _self_]\ndb: {x: '???', y: '???'}"},
        {"config.yaml": "defaults: [_self_, {db: a}]\nusual: {y: 7}\ndb: ${usual}"},
        {"config.yaml": "defaults: [{db: a}, {override hydra/job_logging: none}]"},
    ],
)
def test_composes_as_hydra_does(app, tmp_path, files):
    composition = app(PARTS | files).compose([])
    assert_same(composition.data, by_hydra(tmp_path / "conf", "config"))
    assert composition.missing == []


def test_old_spellings_hold_under_an_old_version_base(app, tmp_path):
    files = {
        "config.yaml": "defaults: [{db: c}, {e: '${defaults.0.db}'}, {f: g, optional: true}]",
        "db/c.yaml": "# @package _group_._name_\nx: 1",
        "e/c.yaml": "# @package _group_\nx: 2",
    }
    composed = app(files, version_base="1.1").compose([]).data
    assert composed == by_hydra(tmp_path / "conf", "config", version_base="1.1")


def check_random_tree(app, folder, seed):
    """Returns whether Hydra took the tree."""
    tree, version_base = RandomTree(seed), ("1.1", "1.3")[seed % 2]
    overrides, ours = tree.overrides(), app(tree.files, version_base=version_base)
    try:
        expected = by_hydra(folder, "config", overrides, version_base)
    except (HydraException, AssertionError):  # the second for `${a}` where a is null
        return False
    composition = ours.compose(overrides)
    if not trips_hydra(composition):
        assert_same(composition.data, expected)
    return True


def test_random_trees_compose_as_in_hydra(app, tmp_path):
    assert sum(check_random_tree(app, tmp_path / "conf", seed) for seed in range(24)) > 8


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(24, 1000))
def test_many_random_trees_compose_as_in_hydra(app, tmp_path, seed):
    check_random_tree(app, tmp_path / "conf", seed)


def test_overrides_of_groups_and_values(app, tmp_path):
    overrides = ["experiment=big", "data.batch_size=2", "+trainer.precision=16", "~logger"]
    overrides += ["++seed=3", "+data@other=poems", "other.split.0=7", "~trainer.max_epochs"]
    composition = app(TEMPLATE, "train").compose(overrides)
    assert_same(composition.data, by_hydra(tmp_path / "conf", "train", overrides))
    assert composition.keys["data", "batch_size"] == 1
    assert composition.keys["other", "split", 0] == 6
    assert composition.origin(("data", "batch_size")) is None
    assert composition.origin(("data", "max_length")) == (tmp_path / "conf/data/letters.yaml", 2)


def test_composing_leaves_the_cached_files_alone(app):
    template = app(TEMPLATE, "train")
    template.compose(["data.split.0=0", "+data.more={a:1}"])
    assert template.compose([]).data["data"] == app(TEMPLATE, "train").compose([]).data["data"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("data.batchsize=2", "no such key"),
        ("data={size:2}", "no such key"),
        ("+seed=2", "has it already"),
        ("~data.absent", "cannot delete"),
        ("data=novels", "no option novels"),
        ("data@teacher=poems", "no defaults list has it"),
        ("+data=letters", "twice"),
        ("+data=poems", "twice"),
        ("++data=letters", "does not take"),
        ("seed=a=b", "cannot read"),
        ("seed", "not a Hydra override"),
    ],
)
def test_refuses_what_hydra_refuses(app, tmp_path, word, message):
    with pytest.raises(GpufitError, match=message):
        app(TEMPLATE, "train").compose([word])
    with pytest.raises(HydraException):
        by_hydra(tmp_path / "conf", "train", [word])


def test_an_open_choice_names_the_options(app):
    open_choice = app(PARTS | {"config.yaml": "defaults:\n- db: ???"})
    with pytest.raises(GpufitError, match="needs an option") as caught:
        open_choice.compose([])
    assert "a, b" in caught.value.hint
    assert open_choice.compose(["db=a"]).data == {"db": {"x": 1}}


def test_configs_that_code_registers_are_missing_and_may_have_any_key(app):
    composition = app({"config.yaml": "defaults: [schema, {model: small}]"}).compose(
        ["model=large", "model.depth=2", "hydra.run.dir=.", "hydra/launcher=joblib"]
    )
    assert composition.missing == ["schema", "model/large"]
    assert composition.data["model"] == {"depth": 2}


def test_the_search_path_is_followed(app, tmp_path):
    write_tree(tmp_path / "shared/configs", PARTS)
    files = {"config.yaml": "defaults: [{db: a}]\nhydra: {searchpath: ['pkg://shared.configs']}"}
    assert app(files).compose(["db=b"]).data["db"] == {"x": 2, "y": 2}


@pytest.mark.parametrize(
    "files",
    [
        {"config.yaml": "defaults: [other]", "other.yaml": "defaults: [config]"},
        {"config.yaml": "defaults: [n0]", "n30.yaml": "x: 1"}
        | {f"n{n}.yaml": f"defaults: [n{n + 1}@a, n{n + 1}@b]" for n in range(30)},
        {"config.yaml": f"defaults: [{', '.join(f'big@p{n}' for n in range(500))}]"}
        | {"big.yaml": f"x: {'y' * 100_000}"},
    ],
    ids=["cycle", "doubling", "size"],
)
def test_a_tree_cannot_grow_without_end(app, files):
    with pytest.raises(GpufitError) as caught:
        app(files).compose([])
    assert "list each other" in caught.value.hint


WRITTEN = r"""|1|-1_000|007|1e-3|1.|.5|+inf|TRUE|Null|a b | a|a\ |a\,b|a\\b|C:\x|${a.b}/c|${e:A,b}
|'a,b'|"a\"b"|'a\\'|'\n'|[]|[1, [a], {b: 2.0}]|{a b:c:d}|int(3.7)|float('2')|???|16-mixed"""


@pytest.mark.parametrize("text", WRITTEN.replace("\n", "").split("|"))
def test_values_are_read_as_hydra_reads_them(text):
    expected = OverridesParser.create().parse_override(f"key={text}").value()
    assert_same(parse_override(f"key={text}").value, expected)


@pytest.mark.parametrize("text", ["1,2", "range(1, 4)", "choice(a,b)", "$BATCH", "$(nproc)"])
def test_sweeps_and_shell_values_are_computed(text):
    assert parse_override(f"key={text}").value == Computed(value=text)


@pytest.mark.parametrize(
    "value",
    [
        *(8, -1e-5, math.inf, True, None, [1, ["a,b"]], {"a b": {"c": None}}),
        *("", "8", "true", "bf16-mixed", " a", "a=b", "$HOME", "é", "a\\", 'a\\"b', "it's", "a\nb"),
    ],
)
def test_a_spelled_value_reads_back(value):
    word = f"key={spell_override_value(value)}"
    assert_same(parse_override(word).value, value)
    assert_same(OverridesParser.create().parse_override(word).value(), value)


@pytest.mark.parametrize(
    "source",
    [
        "import hydra as h\n@h.main(config_path='conf', config_name='train.yaml')\ndef f(c): ...",
        "from hydra import main\nNAME = 'train'\nmain('conf', NAME)(print)()",
        "import hydra\nROOT = Path(__file__).resolve().parent\n"
        "hydra.main(str(ROOT / 'conf'), 'train')",
        "import hydra\nhydra.main(os.path.join(os.path.dirname(__file__), 'conf'), 'train')",
        "import hydra\nhydra.main(f'{Path(__file__).parents[0]}/conf', 'tr' + 'ain')",
    ],
)
def test_the_decorator_is_read_without_running_the_script(tmp_path, source):
    write_tree(tmp_path / "conf", TEMPLATE)
    write_tree(tmp_path, {"train.py": f"raise SystemExit\n{source}"})
    assert find_app(tmp_path / "train.py", {}).compose([]).data["seed"] == 1


def test_the_command_line_settles_what_the_script_works_out(tmp_path):
    write_tree(tmp_path / "conf", TEMPLATE)
    script = (
        write_tree(tmp_path, {"train.py": "import hydra\nhydra.main(find(), 'x')"}) / "train.py"
    )
    with pytest.raises(GpufitError, match="py:2: the config_path") as caught:
        find_app(script, {})
    assert "--config-path" in caught.value.hint
    found = find_app(script, {"config-path": "conf", "config-name": "eval"})
    assert list(found.compose([]).data) == ["data", "trainer"]


@pytest.mark.parametrize("source", ["import hydra\nmain()", "import hydra\ndef (", "print(1)"])
def test_other_scripts_are_no_apps(tmp_path, source):
    assert find_app(write_tree(tmp_path, {"train.py": source}) / "train.py", {}) is None
    assert find_app(tmp_path / "absent.py", {}) is None

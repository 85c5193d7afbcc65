"""MMEngine's configs: their base files, and what changes with the batch."""

import pytest

import gpufit
from gpufit.core.errors import GpufitError
from gpufit.documents import read_document

BASE = """size = 16
train_dataloader = dict(batch_size=size, dataset=dict(type='Coco', root='data'))
val_dataloader = dict(batch_size=1)
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))
"""
CHILD = "_base_ = ['_base_/base.py']\n"
SCHEDULE = """train_cfg = dict(type='IterBasedTrainLoop', max_iters=1000, val_interval=100)
param_scheduler = [dict(type='MultiStepLR', by_epoch=False, end=1000, milestones=[600, 800])]
auto_scale_lr = dict(enable=True, base_batch_size=32)
"""


@pytest.fixture
def config(write):
    def config(text, base=BASE):
        write(base, "_base_/base.py")
        return write(text, "detector.py")

    return config


def fitted(path):
    return gpufit.optimize(
        path, gpu="4050", strategy="rules", batch_factor=0.25, keep=["precision"]
    )


@pytest.mark.parametrize(
    ("text", "loader"),
    [
        ("train_dataloader = dict(dataset=dict(root='x'))", (16, {"type": "Coco", "root": "x"})),
        ("train_dataloader = dict(dataset=dict(_delete_=True, root='x'))", (16, {"root": "x"})),
        ("train_dataloader = dict(_delete_=True, batch_size={{_base_.size}}, dataset=1)", (16, 1)),
        (
            "_base_.train_dataloader.batch_size = 2 * _base_.size",
            (32, {"type": "Coco", "root": "data"}),
        ),
        ("size = 2", (16, {"type": "Coco", "root": "data"})),
    ],
)
def test_merges_as_mmengine_does(config, text, loader):
    merged = read_document(config(CHILD + text)).data["train_dataloader"]
    assert (merged["batch_size"], merged["dataset"]) == loader


def test_reads_bases_that_are_imported(config):
    text = (
        "with read_base():\n    from ._base_.base import *\ntrain_dataloader.update(batch_size=8)\n"
    )
    result = fitted(config(text))
    assert result.output.read_text() == (
        text.replace("8", "4") + 'optim_wrapper["accumulative_counts"] = 2\n'
    )


def test_overrides_in_the_copy_and_leaves_the_base_alone(config, folder):
    own = "optim_wrapper = dict(\n    optimizer=dict(lr=0.2))\n"
    path = config(CHILD + own)
    assert read_document(path).place(("train_dataloader", "batch_size")) == (
        folder / "_base_/base.py",
        1,
    )
    assert fitted(path).output.read_text() == (
        f"{CHILD}optim_wrapper = dict(\n    optimizer=dict(lr=0.2),\n    accumulative_counts=4)\n"
        "train_dataloader = dict(batch_size=4)\n"
    )
    assert (folder / "_base_/base.py").read_text() == BASE


def test_edits_a_helper_at_its_assignment(write):
    assert fitted(write(BASE, "a.py")).output.read_text().startswith("size = 4\n")


def test_leaves_a_dict_that_shares_the_edited_one(write):
    text = f"{BASE}other_dataloader = train_dataloader\n"
    edited = read_document(write(text, "a.py")).edit({("train_dataloader", "batch_size"): 2})
    assert edited.text == f"{text}train_dataloader = dict(train_dataloader, batch_size=2)\n"


def test_a_trials_copy_in_another_folder_finds_the_bases(config, folder):
    document, copy = read_document(config(CHILD)), folder / "elsewhere" / "detector.py"
    copy.parent.mkdir()
    copy.write_bytes(document.movable_raw)
    assert read_document(copy).data == document.data


def test_keeps_the_steps_and_the_learning_rate(config):
    result = fitted(config(CHILD, BASE + SCHEDULE))
    data = read_document(result.output).data
    assert (data["train_cfg"]["max_iters"], data["train_cfg"]["val_interval"]) == (4000, 400)
    assert data["param_scheduler"][0]["milestones"] == [2400, 3200]
    assert data["auto_scale_lr"]["base_batch_size"] == 8
    assert {change.affects for change in result.changes} == {"experiment"}  # for batch norm


def test_switches_mixed_precision_on(config):
    result = gpufit.optimize(config(CHILD), gpu="4050", strategy="rules")
    assert read_document(result.output).data["optim_wrapper"]["type"] == "AmpOptimWrapper"
    assert not any("has no bf16" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("bases", "message"),
    [
        ("'detector.py'", "among its own base files"),
        ("'gone.py'", "gone.py cannot be read"),
        ("'no_such_package::a.py'", "not installed"),
        ("['_base_/base.py', '_base_/base.py']", "two of the _base_ files set"),
        ("choose()", "not a list of paths"),
    ],
)
def test_says_what_is_wrong_with_a_base(config, bases, message):
    with pytest.raises(GpufitError, match=message) as raised:
        read_document(config(f"\n_base_ = {bases}"))
    assert raised.value.line == 2

"""NeMo's experiment manager and Lhotse data loader, and the installed Lightning's Trainer."""

from pathlib import Path

from . import classes_in, fields_of, lightning, package_folder, within

_BLOCKS = {
    "exp_manager": "ExpManagerConfig",
    "exp_manager.ema": "EMAParams",
    "model.train_ds": "LhotseDataLoadingConfig",
}


def options(source: Path | None) -> set[str]:
    package = package_folder("nemo", source)
    files = ["utils/exp_manager.py", "collections/common/data/lhotse/dataloader.py"]
    classes = {node.name: node for node in classes_in(package / file for file in files)}
    fields = [within(block, fields_of(classes[name])) for block, name in _BLOCKS.items()]
    return lightning.options(None).union(*fields) - set(_BLOCKS)

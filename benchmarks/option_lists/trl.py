"""The config of each of TRL's trainers, the experimental ones too, and its scripts' arguments."""

from pathlib import Path

from . import classes_in, fields_of, package_folder

_NOT_FOR_TRAINING = ("vllm_serve.py", "chat.py")
# An item of `datasets`, and the configs of two image trainers that did not build on the Trainer.
_OTHER_CLASSES = ("DatasetConfig", "DDPOConfig", "AlignPropConfig")


def options(source: Path | None) -> set[str]:
    package = package_folder("trl", source)
    scripts = [file for file in package.glob("scripts/*.py") if file.name not in _NOT_FOR_TRAINING]
    return fields_of(
        *(
            found
            for found in classes_in([*package.rglob("*_config.py"), *scripts])
            if found.name.endswith(("Config", "Arguments")) and found.name not in _OTHER_CLASSES
        )
    )

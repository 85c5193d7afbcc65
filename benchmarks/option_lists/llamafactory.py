"""The classes in LLaMA-Factory's hparams package. Those of the Trainer are listed apart."""

from pathlib import Path

from . import classes_in, fields_of, package_folder


def options(source: Path | None) -> set[str]:
    return fields_of(*classes_in(package_folder("llamafactory", source).glob("hparams/*_args.py")))

"""The argument classes of LLaMA-Factory's second trainer, and the keys of its `peft_config`."""

from pathlib import Path

from . import classes_in, fields_of, package_folder, within


def options(source: Path | None) -> set[str]:
    package = package_folder("llamafactory", source) / "v1"
    adapters = classes_in([package / "plugins/model_plugins/peft.py"])
    arguments = classes_in(package.glob("config/*_args.py"))
    return fields_of(*arguments) | within("peft_config", fields_of(*adapters))

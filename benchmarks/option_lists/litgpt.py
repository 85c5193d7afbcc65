"""The arguments of LitGPT's training commands, and the fields of the classes that they take."""

import ast
from pathlib import Path

from . import classes_in, fields_of, nodes_in, package_folder, within

_BLOCKS = {"train": "TrainArgs", "eval": "EvalArgs", "log": "LogArgs", "model_config": "Config"}


def options(source: Path | None) -> set[str]:
    package = package_folder("litgpt", source)
    arguments = {
        argument.arg
        for node in nodes_in([package / "pretrain.py", *package.glob("finetune/*.py")])
        if isinstance(node, ast.FunctionDef) and node.name == "setup"
        for argument in node.args.args
    }
    classes = {node.name: node for node in classes_in([package / "args.py", package / "config.py"])}
    fields = [within(block, fields_of(classes[name])) for block, name in _BLOCKS.items()]
    return (arguments - set(_BLOCKS)).union(*fields)

"""The arguments of Lightning's Trainer."""

import ast
from pathlib import Path

from . import classes_in, package_folder, within


def options(source: Path | None) -> set[str]:
    file = package_folder("lightning", source) / "pytorch/trainer/trainer.py"
    arguments = {
        argument.arg
        for trainer in classes_in([file])
        for node in trainer.body
        if isinstance(node, ast.FunctionDef) and node.name == "__init__"
        for argument in (*node.args.args[1:], *node.args.kwonlyargs)
    }
    return within("trainer", arguments)

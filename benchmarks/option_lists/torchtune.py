"""The keys that torchtune's training recipes read, and the arguments of its builders."""

import ast
from collections.abc import Iterable
from pathlib import Path

from . import classes_in, nodes_in, package_folder, within

_TRAINING_RECIPES = ("full_", "lora_", "qat_", "ppo_", "knowledge_distillation_")
_TRAINED = ("TransformerDecoder", "DeepFusionModel", "EarlyFusionModel")


def options(source: Path | None) -> set[str]:
    package = package_folder("torchtune", source)
    recipes = (package.parent / "recipes").glob("*.py")
    keys = {
        _key_read(node)
        for node in nodes_in(file for file in recipes if file.name.startswith(_TRAINING_RECIPES))
    }
    builders = [
        node
        for node in nodes_in(package.glob("models/*/_model_builders.py"))
        if isinstance(node, ast.FunctionDef) and node.returns
    ]
    models = [node for node in builders if ast.unparse(node.returns) in _TRAINED]
    tokenizers = [node for node in builders if node.name.endswith(("_tokenizer", "_transform"))]
    losses = [
        node
        for loss in classes_in([*package.glob("modules/loss/*.py"), package / "rlhf/loss/dpo.py"])
        for node in loss.body
        if isinstance(node, ast.FunctionDef) and node.name == "__init__"
    ]
    # These three are blocks, whose keys are a builder's arguments.
    return (
        keys - {None, "get", "model", "tokenizer", "loss"}
        | within("model", _arguments(models))
        | within("tokenizer", _arguments(tokenizers))
        | within("loss", _arguments(losses))
    )


def _key_read(node: ast.AST) -> str | None:
    """Returns the key of `cfg.key` or of `cfg.get("key")`."""
    match node:
        case ast.Attribute(value=ast.Name(id="cfg"), attr=key):
            return key
        case ast.Call(
            func=ast.Attribute(value=ast.Name(id="cfg"), attr="get"), args=[ast.Constant(key), *_]
        ):
            return key
    return None


def _arguments(functions: Iterable[ast.FunctionDef]) -> set[str]:
    return {a.arg for f in functions for a in (*f.args.args, *f.args.kwonlyargs)} - {"self"}

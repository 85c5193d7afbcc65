"""The top-level keys of a DeepSpeed config, and those of its ZeRO and 16-bit blocks."""

import ast
from pathlib import Path

from . import classes_in, fields_of, nodes_in, package_folder, within

# The modules that are handed the whole config.
_READERS = """runtime/config runtime/precision_config runtime/determinism runtime/zero/config
runtime/activation_checkpointing/config runtime/swap_tensor/aio_config runtime/quantization/config
runtime/tensor_parallel/config profiling/config autotuning/config comm/config utils/config
datastates/config"""
_BLOCKS = {
    "zero_optimization": "DeepSpeedZeroConfig",
    "fp16": "DeepSpeedFP16Config",
    "bf16": "DeepSpeedBF16Config",
}


def options(source: Path | None) -> set[str]:
    package = package_folder("deepspeed", source)
    files = [package / f"{name}.py" for name in _READERS.split()]
    constants = _constants([*files, *package.rglob("constants.py")])
    named = (_key_read(node) for node in nodes_in(files))
    keys = {
        name.value if isinstance(name, ast.Constant) else constants.get(ast.unparse(name))
        for name in filter(None, named)
    }
    classes = {node.name: node for node in classes_in(files)}
    fields = [within(block, fields_of(classes[name])) for block, name in _BLOCKS.items()]
    return (keys - {None, *_BLOCKS}).union(*fields)


def _constants(files: list[Path]) -> dict[str, object]:
    return {
        ast.unparse(node.targets[0]): node.value.value
        for node in nodes_in(files)
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
    }


def _key_read(node: ast.AST) -> ast.expr | None:
    """Returns the expression for the key, where a node reads one from the whole config."""
    match node:
        case (
            ast.Subscript(value=ast.Name(id="param_dict" | "ds_config"), slice=key)
            | ast.Call(func=ast.Attribute(ast.Name(id="param_dict"), "get"), args=[key, *_])
            | ast.Call(args=[ast.Name(id="param_dict"), key, *_])
        ):
            return key
    return None

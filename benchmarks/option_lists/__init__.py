"""Lists the options that a framework takes, from its source. One module a framework.

Each module has `options(source)`. `source` is the folder that holds the framework's package, such
as an unpacked wheel, or None for the installed release.
"""

import ast
import importlib.util
from collections.abc import Iterable, Iterator
from pathlib import Path


def package_folder(package: str, source: Path | None) -> Path:
    """Returns the folder of a package in a wheel or a checkout, or else the installed one."""
    if source is None:
        spec = importlib.util.find_spec(package)
        if spec is None or not spec.submodule_search_locations:
            raise SystemExit(f"{package} is not installed. Pass the folder of its source.")
        return Path(spec.submodule_search_locations[0])
    for folder in (source / package, source / "src" / package):
        if folder.is_dir():
            return folder
    raise SystemExit(f"{source} holds no package named {package}.")


def nodes_in(files: Iterable[Path]) -> Iterator[ast.AST]:
    for file in files:
        yield from ast.walk(ast.parse(file.read_bytes()))


def classes_in(files: Iterable[Path]) -> list[ast.ClassDef]:
    return [node for node in nodes_in(files) if isinstance(node, ast.ClassDef)]


def fields_of(*classes: ast.ClassDef) -> set[str]:
    """Returns the public fields that these dataclasses or pydantic models declare themselves."""
    return {
        line.target.id
        for definition in classes
        for line in definition.body
        if isinstance(line, ast.AnnAssign)
        and isinstance(line.target, ast.Name)
        and not line.target.id.startswith("_")
    }


def flags_in(files: Iterable[Path]) -> set[str]:
    """Returns the long flags that these files add to an argparse parser, as config keys."""
    return {
        argument.value.removeprefix("--").replace("-", "_")
        for node in nodes_in(files)
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "add_argument"
        for argument in node.args
        if isinstance(argument, ast.Constant) and str(argument.value).startswith("--")
    }


def within(block: str, names: Iterable[str]) -> set[str]:
    return {f"{block}.{name}" for name in names}

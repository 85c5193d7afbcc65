"""MMEngine's configs, merged with their `_base_` files as its Config.fromfile does it."""

from __future__ import annotations

import ast
import os
from importlib.util import find_spec
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.documents.encoding import decode
from gpufit.documents.python.findings import Findings
from gpufit.documents.python.interpreter import Interpreter
from gpufit.documents.python.operators import truth
from gpufit.documents.python.syntax import Source
from gpufit.documents.python.values import Foreign, Function, Record, Table, Value
from gpufit.documents.reading import read_limited
from gpufit.documents.tree import MAX_DEPTH, too_deep
from gpufit.documents.values import dotted

MAX_BASES = 200

_ADDABLE = "optim_wrapper.accumulative_counts optim_wrapper.type val_dataloader.batch_size work_dir"


def is_config(source: Source) -> bool:
    for statement in source.tree.body:
        match statement:
            case ast.Assign([ast.Name("_base_")]):
                return True
            case ast.Assign(
                [ast.Name("train_dataloader")], ast.Dict() | ast.Call(ast.Name("dict"))
            ):
                return True
        if _reads_base(statement):
            return True
    return False


def read(source: Source, path: Path) -> Findings:
    found = Findings(source)
    try:
        found.entries.update(_Loader(found).load(source, [path]))
    except RecursionError:
        raise too_deep(None) from None
    found.framework = "mmengine" if "train_dataloader" in found.entries else "generic"
    for name, value in list(found.entries.items()):
        # MMEngine reads no number at the top, so one there only serves the dicts below it.
        if found.framework == "mmengine" and type(value.content) in (int, float):
            del found.entries[name]
    found.may_add = lambda key: found.framework == "mmengine" and dotted(key) in _ADDABLE.split()
    return found


class _Config(Interpreter):
    """Follows one file, which sees the values of its bases."""

    def __init__(self, source: Source, loader: _Loader, chain: list[Path]) -> None:
        super().__init__(source)
        self._loader, self._chain = loader, chain
        self.base = Record("dict")

    def on_assign(self, node: ast.Assign) -> None:
        if getattr(node.targets[0], "id", None) != "_base_":
            super().on_assign(node)
            return
        stated = self.evaluate(node.value)
        names = stated.content.items() if isinstance(stated.content, Record) else [stated]
        if names is None or not all(isinstance(name.content, str) for name in names):
            raise self._error(node, "_base_ is not a list of paths", "Write each path as a text.")
        for name in names:
            values = self._load(name.content, node)
            if len(self._chain) == 1 and name.node and "::" not in name.content:
                path = self._chain[0].absolute().parent / name.content
                self._loader.found.base_names[name.node] = os.path.normpath(path)
            if twice := sorted(values.keys() & self.base.entries.keys()):
                message = f"two of the _base_ files set {twice[0]}, which MMEngine refuses"
                raise self._error(node, message, "Keep it in only one of them.")
            # Two names that share a dict in a base file no longer do so here.
            self.base.entries.update(self.copy(Record("dict", values), deep=True).entries)
        self.bind("_base_", Value(self.base))

    def on_with(self, node: ast.With) -> None:
        if not _reads_base(node):
            super().on_with(node)
            return
        for statement in node.body:
            if isinstance(statement, ast.ImportFrom):
                package, *inner = (statement.module or "").split(".")
                name = f"{package}::{'/'.join(inner)}.py"
                if statement.level:
                    name = "../" * (statement.level - 1) + "/".join([package, *inner]) + ".py"
                values = self._load(name, statement)
                for alias in statement.names:
                    for key in values if alias.name == "*" else values.keys() & {alias.name}:
                        self.bind(alias.asname or key, values[key])

    def update(self, record: Record, other: Value) -> None:
        """A ConfigDict, as those of the bases are, is updated key by key at every depth."""
        if _is_dict(other) and record.node not in self.source.nodes:
            other = Value(Record("dict", _merged(other.content.entries, record.entries)))
        super().update(record, other)

    def _load(self, name: str, node: ast.stmt) -> dict[str, Value]:
        path = _base_path(name, self._chain[-1])
        if path is None:
            message = f"the base file {name} is in a package that is not installed here"
            raise self._error(node, message, "Run gpufit in the environment that you train in.")
        if os.path.realpath(path) in map(os.path.realpath, self._chain):
            message = f"{path.name} is among its own base files"
            raise self._error(node, message, "Remove it from _base_.")
        try:
            return self._loader.load_file(path, self._chain)
        except (OSError, ValueError) as error:
            cause = (getattr(error, "strerror", None) or str(error)).lower()
            hint = "Its path starts from this file's folder. Keep the config in its place."
            raise self._error(node, f"the base file {name} cannot be read: {cause}", hint) from None

    def _error(self, node: ast.stmt, message: str, hint: str) -> GpufitError:
        return GpufitError(message, hint, file=self._chain[-1], line=self.source.line(node))


class _Loader:
    def __init__(self, found: Findings) -> None:
        self.found, self._sources = found, found.bases
        self._count = 0

    def load(self, source: Source, chain: list[Path]) -> dict[str, Value]:
        code = _Config(source, self, chain)
        code.run()
        own = {
            name: value
            for name, value in code.module.variables.items()
            if name != "_base_" and not name.startswith("__")
            if not isinstance(value.content, Function)
            if value.node or not isinstance(value.content, Foreign)  # what is only imported
        }
        return _merged(own, code.base.entries)

    def load_file(self, path: Path, chain: list[Path]) -> dict[str, Value]:
        self._count += 1
        if self._count > MAX_BASES:
            hint = "Look for files that name each other many times."
            raise GpufitError(f"the config has more than {MAX_BASES} base files", hint)
        try:
            if path.suffix != ".py":
                raise GpufitError("a base file must be Python", "Write its settings in a .py file.")
            if path not in self._sources:
                self._sources[path] = Source(decode(read_limited(path)))
            return self.load(self._sources[path], [*chain, path])
        except GpufitError as error:
            error.file = error.file or path
            raise


def _merged(own: dict[str, Value], base: dict[str, Value], depth: int = 0) -> dict[str, Value]:
    """A dict goes into that of the base key by key, unless it has `_delete_=True`."""
    if depth > MAX_DEPTH:
        raise too_deep(None)
    result = Table(base)
    for name, value in own.items():
        result[name], inherited = value, base.get(name)
        if inherited and _is_dict(value) and _is_dict(inherited):
            entries = dict(value.content.entries)
            is_replaced = truth(entries.pop("_delete_", Value(False)))
            if value.content is not inherited.content:
                below = {} if is_replaced else inherited.content.entries
                both = Record("dict", _merged(entries, below, depth + 1), value.content.node)
                result[name] = Value(both, value.node)
    return result


def _is_dict(value: Value) -> bool:
    return isinstance(value.content, Record) and value.content.kind == "dict"


def _reads_base(statement: ast.stmt) -> bool:
    match statement:
        case ast.With([ast.withitem(ast.Call(ast.Name("read_base")))]):
            return True
    return False


def _base_path(name: str, child: Path) -> Path | None:
    package, is_foreign, inner = name.partition("::")
    if not is_foreign:
        return Path(os.path.normpath(child.parent / name))
    folder = _package_folder(package, child) if package.isidentifier() else None
    if folder is None:
        return None
    # The configs of an installed package, those of its repository, and those that are modules.
    paths = [
        Path(os.path.normpath(folder / top / inner)) for top in (".mim/configs", "../configs", "")
    ]
    return next((path for path in paths if os.path.exists(path)), paths[0])  # noqa: PTH110


def _package_folder(package: str, child: Path) -> Path | None:
    """In the repository around the config, or else where it is installed. It is not imported."""
    for folder in child.absolute().parents:
        if os.path.exists(folder / package / "__init__.py"):  # noqa: PTH110  # never raises
            return folder / package
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return None
    return next(map(Path, (spec and spec.submodule_search_locations) or []), None)

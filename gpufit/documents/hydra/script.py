"""Find the configs of a Python script from its `@hydra.main`. The script is never run."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.documents.hydra.app import App
from gpufit.documents.hydra.files import Repository, find_folder
from gpufit.documents.reading import read_limited

_PARAMETERS = ("config_path", "config_name", "version_base")
_OPTIONS = {"config_path": "config-path", "config_name": "config-name"}
_REGISTERS = re.compile(rb"ConfigStore|hydra_zen|SearchPathPlugin|register_\w*config")
_SAME_PATH = "str fspath abspath realpath normpath resolve absolute as_posix".split()
_JOINS = "Path PurePath join joinpath".split()
_MOST_STEPS = 200
_MOST_CHARACTERS = 4096


class _UnknownError(Exception):
    """Only running the script could give the value."""


def find_app(script: Path, arguments: Mapping[str, str]) -> App | None:
    """Returns the script's app, or None if it has none.

    `arguments` holds any of config-name, config-path and config-dir from the command line.
    """
    source = _source(script)
    module = _parsed(source) if b"hydra" in source else None
    call = module and _main_call(module)
    if not module or not call:
        return None
    written = dict(zip(_PARAMETERS, call.args, strict=False))
    written |= {word.arg: word.value for word in call.keywords if word.arg in _PARAMETERS}
    given = {name: arguments[option] for name, option in _OPTIONS.items() if option in arguments}
    values: dict[str, str | None] = dict(given)
    for name in written.keys() - given.keys():
        try:
            values[name] = _Constants(module, script).value(written[name])
        except _UnknownError:
            if name in _OPTIONS:
                raise GpufitError(
                    f"the {name} of hydra.main is worked out when the script runs",
                    f"Add --{_OPTIONS[name]} to the command.",
                    file=script,
                    line=call.lineno,
                ) from None
            values[name] = None
    legacy = values.get("version_base", "1.1") == "1.1"
    path = values.get("config_path", "." if legacy else None)
    folders = [_folder(path, script)] if path is not None else []
    if "config-dir" in arguments:
        folders.append(Path(arguments["config-dir"]))
    repository = Repository(tuple(filter(None, folders)), legacy)
    return App(repository, values.get("config_name"), bool(_REGISTERS.search(source)))


def _folder(path: str, script: Path) -> Path | None:
    if path.startswith("pkg://"):
        return find_folder(path, script.parent)
    home = script.resolve().parent if script.is_symlink() else script.parent
    return Path(os.path.normpath(home / path))


def _source(script: Path) -> bytes:
    try:
        return read_limited(script) if script.is_file() else b""
    except (OSError, ValueError, GpufitError):
        return b""


def _parsed(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the script's own escapes
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _main_call(module: ast.Module) -> ast.Call | None:
    """Returns the last call of hydra.main, whichever name it was imported by."""
    nodes, names = list(ast.walk(module)), {"hydra.main"}
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {f"{a.asname}.main" for a in node.names if a.name == "hydra" and a.asname}
        elif isinstance(node, ast.ImportFrom) and node.module == "hydra":
            names |= {a.asname or a.name for a in node.names if a.name == "main"}
    calls = [node for node in nodes if isinstance(node, ast.Call) and _name(node.func) in names]
    return max(calls, key=lambda call: call.lineno, default=None)


def _name(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return f"{node.value.id}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


class _Constants:
    """Works out text and paths from literals, `__file__`, and names that are assigned once."""

    def __init__(self, module: ast.Module, script: Path) -> None:
        stores = Counter(
            node.id
            for node in ast.walk(module)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        )
        self.names: dict[str, ast.expr] = {"__file__": ast.Constant(str(script.absolute()))}
        for node in module.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                if isinstance(target, ast.Name) and stores[target.id] == 1:
                    self.names[target.id] = node.value
        self.steps = 0

    def value(self, node: ast.expr) -> str | None:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise _UnknownError
        match node:
            case ast.Constant(value=str() | None as value):
                return value
            case ast.Name(id=name) if name in self.names:
                return self.value(self.names[name])
            case ast.JoinedStr(values=parts):
                return "".join(map(self._text, parts))
            case ast.FormattedValue(value=inner, conversion=-1, format_spec=None):
                return self._text(inner)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._text(left) + self._text(right)
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return str(Path(self._text(left), self._text(right)))
            case ast.Attribute(value=inner, attr="parent"):
                return str(Path(self._text(inner)).parent)
            case ast.Subscript(
                value=ast.Attribute(value=inner, attr="parents"), slice=ast.Constant(int() as up)
            ) if up < len(parents := Path(self._text(inner)).parents):
                return str(parents[up])
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), keywords=[]):
                return self._result(name, node)
        raise _UnknownError

    def _result(self, name: str, call: ast.Call) -> str:
        operands = list(call.args)
        if isinstance(call.func, ast.Attribute) and (not operands or name == "joinpath"):
            operands.insert(0, call.func.value)
        texts = [self._text(operand) for operand in operands]
        if name in _JOINS or (name in _SAME_PATH and len(texts) == 1):
            return str(Path(*texts))
        if name == "dirname" and len(texts) == 1:
            return str(Path(texts[0]).parent)
        raise _UnknownError

    def _text(self, node: ast.expr) -> str:
        text = self.value(node)
        if text is None or len(text) > _MOST_CHARACTERS:
            raise _UnknownError
        return text

"""Act on a module as soon as the program has imported it, and never import it first."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any


def after_import(name: str, action: Callable[[Any], None]) -> None:
    sys.meta_path.insert(0, _Finder(name, action))


class _Finder:
    """An import finder that leaves the finding to the others."""

    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self._name, self._action = name, action
        self._finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_act(module: Any) -> None:
            execute(module)
            if module.__name__ == name:  # a zip file's loader serves several modules
                self._action(module)

        spec.loader.exec_module = execute_and_act
        return spec

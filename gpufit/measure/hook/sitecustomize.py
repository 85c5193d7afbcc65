"""Python runs this at start-up. It starts the hook, then the sitecustomize that it displaced."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

importlib.import_module("gpufit_hook").start()

_others = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
_spec = importlib.machinery.PathFinder.find_spec("sitecustomize", _others)
if _spec and _spec.loader:
    sys.modules["sitecustomize"] = _displaced = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(_displaced)

"""Send `safetensors.safe_open` to our own reader, without importing torch for other frameworks."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType
from typing import Any


def adapt(safetensors: ModuleType) -> None:
    original = safetensors.safe_open

    class safe_open:  # libraries use it in annotations, so it stays a class
        def __new__(cls, filename: Any, framework: str, device: Any = "cpu", **kwargs: Any) -> Any:
            if framework in ("pt", "torch", "pytorch"):
                from gpufit.virtual_gpu.libraries.weights.safetensors_files import open_file

                if reader := open_file(Path(filename), "cpu" if device is None else device):
                    return reader
            return original(filename, framework, device, **kwargs)

    safetensors.safe_open = safe_open  # type: ignore[attr-defined]

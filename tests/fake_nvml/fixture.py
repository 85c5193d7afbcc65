"""Compile the NVML stand-in. README.md lists the variables that drive it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

RTX_4050 = "NVIDIA GeForce RTX 4050 Laptop GPU,6141,14,369,8,9"  # 5,758 MiB free


def build(folder: Path, *flags: str) -> dict[str, str]:
    """The variables with which a new process loads the stand-in. Skips if it cannot be built."""
    compiler = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
    if sys.platform != "linux" or compiler is None:
        pytest.skip("the NVML stand-in needs Linux and a C compiler")
    source = Path(__file__).with_name("fake_nvml.c")
    library = folder / "libnvidia-ml.so.1"
    subprocess.run([compiler, "-shared", "-fPIC", *flags, "-o", library, source], check=True)
    search_path = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    return {"LD_LIBRARY_PATH": os.pathsep.join(search_path)}

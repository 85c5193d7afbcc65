"""Run the virtual GPU's tests of plain torch with other releases and builds of torch.

    python benchmarks/torch_releases.py 2.6.0 2.9.1 path/to/venv/bin/python

A release is installed into a temporary environment, which takes up to 6 GB. Only the programs run
there, as a user's would, so it needs nothing but torch.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
TESTS = [f"tests/virtual_gpu/test_{name}.py" for name in ("device", "guesses", "loops", "ranks")]


def passes(python: str) -> bool:
    version = subprocess.check_output([python, "-c", "import torch; print(torch.__version__)"])
    print(f"torch {version.decode().strip()}", flush=True)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "not accelerate", *TESTS]
    environment = {**os.environ, "GPUFIT_TEST_PYTHON": python}
    return subprocess.run(command, cwd=ROOT, env=environment).returncode == 0


def passes_once_installed(release: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        python = str(Path(folder, "bin", "python"))
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["-m", "pip", "install", "--quiet", "--no-compile", f"torch=={release}", "numpy"]
        subprocess.run([python, *install], check=True)
        return passes(python)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("torches", nargs="+", metavar="RELEASE|PYTHON")
    failed = [
        torch
        for torch in parser.parse_args().torches
        if not (
            passes(str(Path(torch).absolute())) if os.sep in torch else passes_once_installed(torch)
        )
    ]
    print(f"Failed: {', '.join(failed)}" if failed else "All passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

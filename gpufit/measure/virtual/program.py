"""The command that is to run on the virtual GPU, and the options that go with it."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.core.redaction import redacted, secrets_in
from gpufit.core.text import as_argument, quoted
from gpufit.core.versions import installed
from gpufit.measure.command import BATCH
from gpufit.measure.options import VirtualOptions


@dataclass(frozen=True)
class Program:
    words: Sequence[str]  # with their placeholders
    options: VirtualOptions

    def gpus_for(self, ranks: int) -> int:
        """Returns the number of GPUs that a launcher of so many processes is to see."""
        given = self.options.num_gpus
        if given and ranks > given:
            raise GpufitError(
                f"the command starts {ranks} processes, but --num-gpus is {given}",
                f"Each needs a GPU: give --num-gpus {ranks}, or let the launcher start fewer.",
            )
        return given or ranks

    @property
    def takes_batch(self) -> bool:
        return any(BATCH in word for word in self.words)

    @property
    def secrets(self) -> list[str]:
        """Returns the values of arguments such as --hub-token, which the program may print."""
        pairs = [word.split("=", 1) for word in self.words if re.match(r"[\w.+-]+=", word)]
        pairs += [[name, value] for name, value in pairwise(self.words) if name.startswith("--")]
        return [
            secret for name, value in pairs for secret in secrets_in({name.lstrip("-+"): value})
        ]

    def __str__(self) -> str:
        return redacted(" ".join(map(quoted, self.words)))


def runnable(given: Sequence[str]) -> list[str]:
    """Returns the command of --virtual, with an interpreter before a script that needs one."""
    if not given:
        raise GpufitError("--virtual has nothing to run", "Give a script, or a command after --.")
    first, script = given[0], Path(given[0])
    if script.suffix not in (".py", ".sh"):
        if script.is_file() and not shutil.which(first) and not os.access(script, os.X_OK):
            hint = 'For a config, give its command: --run "python train.py {config}"'
            raise GpufitError("--virtual cannot run this file", hint, file=script)
        return list(given)
    if not script.is_file():
        if shutil.which(first):
            return list(given)
        raise GpufitError("there is no such script", "Check the path.", file=script)
    interpreter = _python() if script.suffix == ".py" else shutil.which("bash") or "sh"
    return [interpreter, as_argument(first), *given[1:]]


def _python() -> str:
    """gpufit may be installed apart from the project, as by pipx."""
    if installed("torch"):
        return sys.executable
    return shutil.which("python") or shutil.which("python3") or sys.executable

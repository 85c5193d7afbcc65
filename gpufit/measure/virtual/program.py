"""The command that is to run on the virtual GPU, and the options that go with it."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from gpufit.config.config import Config
from gpufit.core.errors import GpufitError
from gpufit.core.redaction import redacted, secrets_in
from gpufit.core.text import as_argument, quoted
from gpufit.core.versions import installed
from gpufit.documents import Document
from gpufit.documents.formats import CODE_FORMATS
from gpufit.measure.command import BATCH
from gpufit.measure.options import VirtualOptions

CELLS = ".py"  # after a notebook's name, for the script that only the program sees


@dataclass(frozen=True)
class Program:
    words: Sequence[str]  # with their placeholders
    options: VirtualOptions
    is_the_input: bool = False  # a script or a command that holds its own settings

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


def words_for(document: Document) -> list[str]:
    """Returns the command that runs an input."""
    if not document.is_command:
        name = str(document.path)
        return (
            [_python(), as_argument(name + CELLS)] if _is_notebook(document) else runnable([name])
        )
    assert document.program
    words = list(document.program.words)
    if words != shlex.split(document.text):  # it sets variables, or needs a shell in some other way
        return [shutil.which("bash") or "sh", "-c", document.text]
    return runnable(words)


def files_of(config: Config) -> dict[Path, bytes]:
    """Returns what the program finds in place of the user's files."""
    files = {document.path.absolute(): document.raw for document in config.documents}
    if _is_notebook(notebook := config.document):
        files[Path(f"{notebook.path}{CELLS}").absolute()] = os.fsencode(notebook.parsed.code)
    return files


def _is_notebook(document: Document) -> bool:
    return document.path.suffix.lower() == ".ipynb"


def runnable(given: Sequence[str]) -> list[str]:
    """Returns the command of --virtual, with an interpreter before a script that needs one."""
    if not given:
        raise GpufitError("--virtual has nothing to run", "Give a script, or a command after --.")
    first, script = given[0], Path(given[0])
    if script.suffix != ".py" and CODE_FORMATS.get(script.suffix) != "shell":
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

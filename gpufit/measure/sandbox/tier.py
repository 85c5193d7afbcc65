"""A way to guard a command, and the one way that works on every platform."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpufit.measure.hook.gpufit_hook.gpus import NO_GPU
from gpufit.measure.hook.gpufit_hook.stand_ins import stand_in_name
from gpufit.measure.processes import ProcessTree
from gpufit.measure.sandbox.changes import Changes


class Tier(ABC):
    name: str
    warnings: Sequence[str] = ()

    def __init__(self, folder: Path, online: bool) -> None:
        self.folder, self.online = folder, online
        self.shared = folder / "shared"
        self.scratch = folder / "tmp"  # the program's temporary folder
        self.shared.mkdir(exist_ok=True)

    @abstractmethod
    def works(self) -> bool:
        """Return whether a check on this machine shows that it guards."""

    @abstractmethod
    def place_of(self, path: Path) -> Path:
        """Return where the program's version of a file is, relative to its `Changes`."""

    @abstractmethod
    def start(
        self, command: Sequence[str], environment: Mapping[str, str], shown: Mapping[Path, bytes]
    ) -> tuple[ProcessTree, Changes]: ...


class PythonTier(Tier):
    """The hook alone guards, by sending Python's writes to stand-ins in the scratch folder."""

    name = "python"
    warnings: Sequence[str] = (
        "The sandbox is weaker on this machine: only Python's own writes and connections were "
        "held back. What a shell command or compiled code wrote or sent is real.",
    )

    def works(self) -> bool:
        return True

    def place_of(self, path: Path) -> Path:
        return Path(stand_in_name(str(path)))

    def start(
        self, command: Sequence[str], environment: Mapping[str, str], shown: Mapping[Path, bytes]
    ) -> tuple[ProcessTree, Changes]:
        changes = Changes(self.scratch)
        for path, content in shown.items():
            changes.put(self.place_of(path), content)
        # The import system writes and finds files without the functions that the hook replaces.
        for_imports = {
            "PYTHONDONTWRITEBYTECODE": "1",
            "HF_MODULES_CACHE": str(self.scratch / "modules"),
        }
        return self._launch(command, {**environment, **for_imports}), changes

    def _launch(self, command: Sequence[str], environment: Mapping[str, str]) -> ProcessTree:
        return ProcessTree(command, {**environment, "CUDA_VISIBLE_DEVICES": NO_GPU}, self.folder)

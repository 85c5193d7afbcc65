"""A process's report to gpufit: one JSON file, named after its process id."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Any

# gpufit ends the process long before this, unless gpufit itself has been killed.
PATIENCE_SECONDS = 600


class Report:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def write(self, **fields: Any) -> None:
        draft = self._folder / f"{os.getpid()}.draft"
        for _ in range(50):  # Windows refuses to replace a file while it is being read
            try:
                draft.write_text(json.dumps(fields))
                draft.replace(draft.with_suffix(".json"))
            except OSError:
                time.sleep(0.01)
            else:
                return

    def write_and_wait(self, **fields: Any) -> None:
        """Never returns. An exception or an exit would run the script's own clean-up code."""
        self.write(**fields)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._folder.exists() and time.monotonic() < deadline:
            try:  # noqa: SIM105
                time.sleep(0.2)
            except BaseException:  # a signal handler's
                pass
        os._exit(1)

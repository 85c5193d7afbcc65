"""A command's whole tree of processes: its output, and its end."""

from __future__ import annotations

import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from gpufit.core.errors import GpufitError

KEPT_OUTPUT_BYTES = 1 << 16


class ProcessTree:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        try:
            self._root = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # Ctrl-C must reach gpufit alone, or the script would run its own clean-up code.
                start_new_session=os.name != "nt",
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            message = f"{command[0]} cannot be started: {error.strerror}"
            raise GpufitError(message, "Correct --run. It is not given to a shell.") from None
        self._mark = environment["GPUFIT_TRIAL"]
        self._tail = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def status(self) -> int | None:
        return self._root.poll()

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace")

    def kill(self) -> None:
        """All are suspended first, so that none sees another die and reacts to it."""
        members: list[psutil.Process] = []
        while new := [process for process in self._members() if process not in members]:
            members += new
            for process in new:
                with suppress(psutil.Error):
                    process.suspend()
        # Once the others are gone, multiprocessing's tracker frees their semaphores and exits.
        trackers = list(filter(_is_resource_tracker, members))
        for process in members:
            with suppress(psutil.Error):
                process.resume() if process in trackers else process.kill()
        self._root.wait()
        self._reader.join(timeout=3)  # it ends when the last process has closed the pipe
        for process in trackers:
            with suppress(psutil.Error):
                process.kill()

    def _members(self) -> list[psutil.Process]:
        """The descendants, and orphans too, which are known by their environment."""
        members = []
        if self.status() is None:
            with suppress(psutil.Error):
                root = psutil.Process(self._root.pid)
                members = [root, *root.children(recursive=True)]
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get("GPUFIT_TRIAL") == self._mark and process not in members:
                    members.append(process)
        return members

    def _read(self) -> None:
        assert self._root.stdout
        with self._root.stdout as pipe:
            while chunk := os.read(pipe.fileno(), KEPT_OUTPUT_BYTES):
                self._tail = (self._tail + chunk)[-KEPT_OUTPUT_BYTES:]


def _is_resource_tracker(process: psutil.Process) -> bool:
    try:
        return any("multiprocessing.resource_tracker" in part for part in process.cmdline())
    except psutil.Error:
        return False

"""A command's whole tree of processes: its output, and its end, even if gpufit is killed."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from gpufit.core.errors import GpufitError

KEPT_OUTPUT_BYTES = 1 << 16
EXIT_SECONDS = 10  # for killed processes to go
# Every process of a trial inherits this variable, whose value no other trial has.
MARK = "GPUFIT_TRIAL"

# Ctrl-C must reach gpufit alone, or the script would run its own clean-up code.
_OWN_SESSION: dict[str, Any] = {
    "start_new_session": os.name != "nt",
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
_START_GUARD = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from gpufit.measure.processes import guard; guard(*sys.argv[1:3])"
)


class ProcessTree:
    """If gpufit dies before it calls `kill`, a guard process does that and removes `folder`."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], folder: Path
    ) -> None:
        self._mark = environment[MARK]
        self._tail = b""
        self._pipe, write_end = os.pipe()
        self._guard = subprocess.Popen(
            [sys.executable, "-c", _START_GUARD, self._mark, folder, *filter(None, sys.path)],
            stdin=subprocess.PIPE,
            # It only holds the pipe open: a broken one would run the script's `finally` blocks.
            stdout=self._pipe,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            **_OWN_SESSION,
        )
        try:
            self._root = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=write_end,
                stderr=subprocess.STDOUT,
                **_OWN_SESSION,
            )
        except OSError as error:
            self._dismiss_guard()
            os.close(self._pipe)
            raise cannot_start(command[0], error.strerror) from None
        finally:
            os.close(write_end)
        assert self._guard.stdin
        self._guard.stdin.write(str(self._root.pid).encode())
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def pid(self) -> int:
        return self._root.pid

    def status(self) -> int | None:
        return self._root.poll()

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace")

    def members(self) -> set[psutil.Process]:
        return _members(self._mark, self._root.pid)

    def kill_all_but(self, spared: Set[psutil.Process]) -> None:
        _kill_trial(self._mark, self._root.pid, spared)

    def kill(self) -> None:
        _kill_trial(self._mark, self._root.pid)
        self._root.wait()
        self._reader.join(timeout=3)  # it ends when the last process has closed the pipe
        self._dismiss_guard()

    def _dismiss_guard(self) -> None:
        self._guard.kill()
        self._guard.communicate()

    def _read(self) -> None:
        with os.fdopen(self._pipe, "rb", buffering=0) as pipe:
            while chunk := pipe.read(KEPT_OUTPUT_BYTES):
                self._tail = (self._tail + chunk)[-KEPT_OUTPUT_BYTES:]


def guard(mark: str, folder: str) -> None:
    """Clean up after a trial once stdin closes, which it does however gpufit ends."""
    root = sys.stdin.read()
    _kill_trial(mark, int(root) if root else None)
    remove_folder(Path(folder))


def cannot_start(program: str, reason: str | None) -> GpufitError:
    message = f"{program} cannot be started: {reason}"
    return GpufitError(
        message,
        "Correct the command. It is not given to a shell, so set variables with `env NAME=VALUE`.",
    )


def remove_folder(folder: Path) -> None:
    """Remove it even where a program has left folders that cannot be listed or changed."""
    shutil.rmtree(folder, ignore_errors=True)
    for top, names, _ in os.walk(folder):
        for path in (Path(top, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _kill_trial(mark: str, root: int | None, spared: Set[psutil.Process] = frozenset()) -> None:
    """All are suspended first, so that none sees another die and reacts to it."""
    members: set[psutil.Process] = set()
    while new := _members(mark, root) - members - spared:
        members |= new
        for process in new:
            with suppress(psutil.Error):
                process.suspend()
    # Once the others are gone, multiprocessing's tracker frees their semaphores and exits.
    trackers = set(filter(_is_resource_tracker, members))
    for process in members:
        with suppress(psutil.Error):
            process.resume() if process in trackers else process.kill()
    _wait_for(members)
    for process in trackers:
        with suppress(psutil.Error):
            process.kill()


def _members(mark: str, root: int | None) -> set[psutil.Process]:
    """Return the descendants, and the orphans, which are known by their session or environment."""
    members: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            in_session = os.name != "nt" and os.getsid(process.pid) == root
            if process not in members and (in_session or process.environ().get(MARK) == mark):
                members.add(process)
                members.update(process.children(recursive=True))
    return members


def _wait_for(processes: set[psutil.Process]) -> None:
    """Until a process is gone it holds its GPU memory, which the next trial needs."""
    deadline = time.monotonic() + EXIT_SECONDS
    for process in processes:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)


def _is_resource_tracker(process: psutil.Process) -> bool:
    try:
        return any("multiprocessing.resource_tracker" in part for part in process.cmdline())
    except psutil.Error:
        return False

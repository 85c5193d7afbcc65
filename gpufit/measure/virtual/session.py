"""One start of the command, which may serve many runs by forking."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from gpufit.measure.sandbox import Sandbox
from gpufit.measure.virtual.protocol import write_whole
from gpufit.measure.virtual.turns import BANNER, HOOKED, OPENED, SERVER, TURN, Offer, Server

REAP_SECONDS = 5  # for the program to notice that its fork is gone

# What these run may read the config before Python does, or start more after it.
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish", "make")


class Session:
    def __init__(
        self, sandbox: Sandbox, words: Sequence[str], configs: Sequence[Path], may_fork: bool
    ) -> None:
        self._sandbox, self._shared = sandbox, sandbox.shared
        for name in (HOOKED, OPENED, SERVER, TURN):
            (self._shared / name).unlink(missing_ok=True)
        has_shell = any(Path(word).name in _SHELLS or word.endswith(".sh") for word in words)
        paths = [str(config.resolve()) for config in configs]
        Offer([*words], paths, may_fork and not has_shell).write(self._shared)
        self._tree = sandbox.start(words)
        self._turn = 0
        self._waiting: set[psutil.Process] = set()  # the program, and whatever started it

    @property
    def is_forked(self) -> bool:
        return self._turn > 0

    @property
    def is_hooked(self) -> bool:
        return (self._shared / HOOKED).exists()

    @property
    def opened_config(self) -> bool:
        return (self._shared / OPENED).exists()

    @property
    def output(self) -> str:
        return self._tree.output.rpartition(BANNER)[2]

    def status(self) -> int | None:
        """Returns that of the present run, once it has ended."""
        server = Server.read(self._shared)
        if server and not self.is_forked:
            self._waiting = self._tree.members()
            self._sandbox.mark()
            self.fork()
        return server.status if server and server.turn == self._turn else self._tree.status()

    def fork(self) -> None:
        self._turn += 1
        write_whole(self._shared / TURN, str(self._turn))

    def end_run(self) -> bool:
        """Stops the present run, and returns whether the program is ready to fork another."""
        deadline = time.monotonic() + REAP_SECONDS
        while self.is_forked and self._tree.status() is None and time.monotonic() < deadline:
            has_ended = self.status() is not None
            self._tree.kill_all_but(self._waiting)
            if has_ended or self.status() is not None:
                return self._tree.status() is None
        return False

    def undo(self) -> bool:
        return self._tree.status() is None and self._sandbox.undo()

    def kill(self) -> None:
        self._tree.kill()

"""Start the program in the sandbox, or fork it if it is waiting, and follow it to its end."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from gpufit.core.redaction import redacted
from gpufit.measure.processes import remove_folder
from gpufit.measure.sandbox import Sandbox
from gpufit.measure.virtual.attempt import Attempt
from gpufit.measure.virtual.hub import HubBroker
from gpufit.measure.virtual.program import Program
from gpufit.measure.virtual.protocol import FINDINGS, PROGRESS, Findings, Orders
from gpufit.measure.virtual.session import Session
from gpufit.models.lookup import models_directory

POLL_SECONDS = 0.02

Files = Mapping[Path, bytes]  # what the program finds at these paths


@contextmanager
def launching(program: Program) -> Iterator[Launcher]:
    folder = Path(tempfile.mkdtemp(prefix="gpufit-"))
    launcher = Launcher(program, folder)
    try:
        yield launcher
    finally:
        launcher.stop()
        remove_folder(folder)


class Launcher:
    def __init__(self, program: Program, folder: Path) -> None:
        self.program, self._folder = program, folder
        self.may_fork = not program.takes_batch
        self._session: Session | None = None
        self._started_with: object = None
        self._runs = 0
        self._parsed: tuple[object, Findings | None] = None, None

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox(self._folder, online=self.program.options.online)

    @cached_property
    def _hub(self) -> HubBroker:
        return HubBroker(self.sandbox.shared, models_directory(self.program.options.models_dir))

    def launch(self, words: Sequence[str], files: Files, orders: Orders, timeout: float) -> Attempt:
        self._runs += 1
        hub, session = self._hub, self._begin(words, files, orders)
        started, stage, problem = time.monotonic(), "", None
        while True:
            status, findings = session.status(), self._findings()
            seconds = time.monotonic() - started
            is_over = findings is not None and findings.ending not in ("running", "exited")
            if is_over or status is not None or seconds > timeout:
                break
            if problem := self.sandbox.problem():
                break
            hub.serve()
            with suppress(OSError):
                if stage != (stage := (self.sandbox.shared / PROGRESS).read_text("utf-8")):
                    self._say(stage)
            time.sleep(POLL_SECONDS)
        if not session.end_run():
            self.stop()
        return Attempt(
            findings,
            status,
            session.output,
            seconds,
            stage,
            is_hooked=session.is_hooked,
            is_forked=session.is_forked,
            opened_config=session.opened_config,
            timed_out=status is None and not is_over and not problem,
            problem=problem,
        )

    def stop(self) -> None:
        if self._session:
            self._session.kill()
        self._session = None

    def _begin(self, words: Sequence[str], files: Files, orders: Orders) -> Session:
        is_same = self.may_fork and self._started_with == (words, orders.device)
        if not (self._session and is_same and self._session.undo()):
            self.stop()
        for name in (FINDINGS, PROGRESS):
            (self.sandbox.shared / name).unlink(missing_ok=True)
        for path, content in files.items():
            self.sandbox.show(path, content)
        orders.write(self.sandbox.shared)
        if self._session:
            self._session.fork()
        else:
            self._say("starting the program")
            self._session = Session(self.sandbox, words, [*files], self.may_fork)
            self._started_with = words, orders.device
        return self._session

    def _findings(self) -> Findings | None:
        """They are long, so they are parsed only when they have changed."""
        try:
            status = (self.sandbox.shared / FINDINGS).stat()
        except FileNotFoundError:
            return None
        version = self._runs, status.st_ino, status.st_size, status.st_mtime_ns
        if version != self._parsed[0]:
            self._parsed = version, Findings.read(self.sandbox.shared)
        return self._parsed[1]

    def _say(self, stage: str) -> None:
        if progress := self.program.options.progress:
            progress(f"Virtual run {self._runs}: {redacted(stage, self.program.secrets)}")

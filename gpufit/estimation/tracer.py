"""The parent's end of the worker process, the only place where torch runs."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from gpufit.core.errors import EstimateError, GpufitError
from gpufit.estimation.trace import Request, Trace

# The worker imports what this process would, but nothing from the folder that it happens to run in.
_START = "import sys; sys.path[:] = sys.argv[1:]; from gpufit.worker.serve import serve; serve()"


class UntraceableError(EstimateError):
    """This run cannot be traced. The worker is well, and another run may be."""


class Tracer:
    """Takes traces in one child process, started when the first is needed."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._worker: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None

    def close(self) -> None:
        self._worker = None
        with suppress(OSError):  # a dead worker's pipe cannot be flushed
            self._cleanup.close()

    def take(self, request: Request) -> Trace:
        process, log = self._worker = self._worker or self._start()
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump((Path.cwd(), request), process.stdin)
            process.stdin.flush()
            reply: Trace | GpufitError = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            log.seek(0)
            last_lines = log.read().decode(errors="replace").strip().splitlines()[-1:]
            self.close()
            raise EstimateError(
                ": ".join([f"the tracing process ended with status {status}", *last_lines]),
                'Check that `python -c "import torch"` works in this environment.',
            ) from None
        if isinstance(reply, GpufitError):
            raise reply
        return reply

    def _start(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        log = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(
            [sys.executable, "-c", _START, *filter(None, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            # A trace must not take the memory that it is asking about. On Windows "" hides nothing.
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)  # it holds nothing worth an orderly exit
        return process, log

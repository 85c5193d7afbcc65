"""The worker's main loop: a pickled request in, a trace or the reason for a failure out."""

from __future__ import annotations

import gc
import os
import pickle
import socket
import sys
import threading
import warnings
from pathlib import Path
from queue import SimpleQueue

from gpufit.core.errors import EstimateError, GpufitError
from gpufit.estimation.trace import Request, Trace
from gpufit.estimation.tracer import UntraceableError
from gpufit.virtual_cuda.support import prepare_tracing, summary


def serve() -> None:
    """Send None, or why torch cannot trace. Then answer requests for as long as gpufit lives."""
    parent = socket.socket(fileno=int(sys.argv[1]))
    parent.setblocking(True)
    parent.set_inheritable(False)
    requests: SimpleQueue[tuple[Path, Request]] = SimpleQueue()
    threading.Thread(target=_listen, args=(parent, requests), daemon=True).start()
    warnings.simplefilter("ignore")
    # A collection at a chance moment would make two traces of one run differ.
    gc.disable()
    try:
        prepare_tracing()
    except EstimateError as error:
        parent.sendall(pickle.dumps(error))
        return
    parent.sendall(pickle.dumps(None))
    while True:
        folder, request = requests.get()
        os.chdir(folder)  # where the parent is now, and so where a user's workload is
        parent.sendall(pickle.dumps(_answer(request)))
        gc.freeze()


def _listen(parent: socket.socket, requests: SimpleQueue[tuple[Path, Request]]) -> None:
    """The system closes the socket however gpufit ends. That ends this process, even in a trace."""
    try:
        stream = parent.makefile("rb")
        while True:
            requests.put(pickle.load(stream))
    finally:
        os._exit(1)


def _answer(request: Request) -> Trace | GpufitError:
    from gpufit.worker.tracing import trace

    try:
        return trace(request)
    except EstimateError as error:
        return UntraceableError(error.message, error.hint)
    except GpufitError as error:
        return error
    except (Exception, SystemExit) as error:
        return UntraceableError(f"the model could not be traced ({summary(error)})")

"""The worker's main loop: a pickled request in, a trace or the reason for a failure out."""

from __future__ import annotations

import gc
import os
import pickle
import sys
import warnings
from functools import cache

from gpufit.core.errors import EstimateError, GpufitError
from gpufit.estimation.trace import Request, Trace
from gpufit.estimation.tracer import UntraceableError
from gpufit.virtual_cuda.support import prepare_tracing, summary


def serve() -> None:
    # Libraries print, and user code may read: keep both away from the pipes.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    # A collection at a chance moment would make two traces of one run differ.
    gc.disable()
    while True:
        try:
            folder, request = pickle.load(requests)
        except EOFError:
            sys.exit()
        os.chdir(folder)  # where the parent is now, and so where a user's workload is
        pickle.dump(_obstacle() or _answer(request), replies)
        replies.flush()
        gc.freeze()


@cache
def _obstacle() -> EstimateError | None:
    """What keeps this process from tracing anything. One attempt settles it."""
    try:
        prepare_tracing()
    except EstimateError as error:
        return error
    return None


def _answer(request: Request) -> Trace | GpufitError:
    from gpufit.worker.tracing import trace

    try:
        return trace(request)
    except EstimateError as error:
        return UntraceableError(error.message, error.hint)
    except GpufitError as error:
        return error
    except Exception as error:
        return UntraceableError(f"the model could not be traced ({summary(error)})")

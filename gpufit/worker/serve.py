"""The worker's main loop: a pickled request in, a trace or the reason for a failure out."""

from __future__ import annotations

import gc
import os
import pickle
import sys
import warnings

from gpufit.errors import EstimateError, GpufitError
from gpufit.memory.trace import Request, Trace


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
        pickle.dump(_answer(request), replies)
        replies.flush()
        gc.freeze()


def _answer(request: Request) -> Trace | GpufitError:
    try:
        from gpufit.worker.tracing import trace

        return trace(request)
    except GpufitError as error:
        return error
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300]
        return EstimateError(f"the model could not be traced ({type(error).__name__}: {reason})")

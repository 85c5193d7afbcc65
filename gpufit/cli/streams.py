"""Keep a closed or unwritable stdout or stderr from cutting a command short."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable
from typing import Any

# What a write gives once the reader has gone, as `head` does. The second is Windows'.
_READER_GONE = (errno.EPIPE, errno.EINVAL)


class _GuardedStream:
    """A stream that notes its first failure, and then discards what it is given."""

    def __init__(self, stream: Any, failures: list[OSError]) -> None:
        self._stream = stream
        self.failures = failures

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> _GuardedStream:
        """Click writes the help here when the stream's encoding is ASCII."""
        return _GuardedStream(self._stream.buffer, self.failures)

    def write(self, text: Any) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as failure:
            self.failures.append(failure)
            _point_at_null(self._stream.fileno())


def guard_streams() -> None:
    """Replace stdout and stderr with streams that never raise."""
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            # It was closed. Left free, its number would go to the next file that gpufit opens.
            _point_at_null(descriptor)
            stream = os.fdopen(descriptor, "w", encoding="utf-8", closefd=False)
        setattr(sys, name, _GuardedStream(stream, []))


def lost_output() -> OSError | None:
    """The failure that lost some of stdout, unless its reader only wanted no more."""
    sys.stdout.flush()
    failures = getattr(sys.stdout, "failures", [])
    return next((failure for failure in failures if failure.errno not in _READER_GONE), None)


def _point_at_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)

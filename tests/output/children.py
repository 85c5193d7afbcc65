"""Forked children, in which any step that touches the disk can be made to go wrong."""

import builtins
import errno
import io
import json
import os
import sys
import traceback

import filelock
import pytest

from gpufit.core.errors import GpufitError

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, limits and modes")

# Loaded once, not in each child.
filelock.FileLock  # noqa: B018


def start(action):
    """Returns a function that waits for the child: its result, its error, or None if killed."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            try:
                outcome = {"result": action()}
            except GpufitError as error:
                outcome = {"error": str(error), "hint": error.hint}
            except BaseException:
                outcome = {"bug": traceback.format_exc()}
            os.write(writer, json.dumps(outcome, default=str).encode())
        finally:
            os._exit(0)
    os.close(writer)

    def finish():
        with os.fdopen(reader, "rb") as pipe:
            outcome = json.loads(pipe.read() or "null")
        status = os.waitpid(pid, 0)[1]
        assert outcome or os.WIFSIGNALED(status)
        assert "bug" not in (outcome or {}), outcome["bug"]
        return outcome

    return finish


def run(action):
    return start(action)()


def before_each_step(hook):
    """From now on, call `hook(name)` before each change to the disk. Only for a child."""

    def fsync(descriptor):
        hook("fsync")  # and no more: no power is cut here, and it is slow

    class Writer(io.BufferedWriter):
        def write(self, content):
            half = len(content) // 2
            for part in (content[:half], content[half:]):
                hook("write")
                self.raw.write(part)

    def opening(file, mode="r", *arguments, real=builtins.open, **options):
        if mode == "xb":
            return Writer(io.FileIO(file, "x", **options))
        return real(file, mode, *arguments, **options)

    def audit(event, arguments):
        if event == "open":  # the layers above os.open raise this event too, with a mode
            if arguments[1] is None and arguments[2] & (os.O_WRONLY | os.O_RDWR):
                hook("open")
        elif event in ("os.rename", "os.chmod", "os.chown", "os.mkdir", "os.rmdir"):
            hook(event[3:])
        elif event == "os.remove" and os.path.lexists(arguments[0]):
            hook("unlink")

    builtins.open = opening
    os.fsync = fsync
    sys.addaudithook(audit)


def failing(action, fate, number):
    """Run `action` in a child that meets `fate` at its step `number`, counted from 0.

    Returns its outcome, and the name of that step: None if there are not so many.
    """
    reader, writer = os.pipe()
    steps = []

    def hook(name):
        steps.append(name)
        now, later = len(steps) - 1 == number, len(steps) - 1 > number
        if now:
            os.write(writer, name.encode())
        if now and fate == "kill":
            os.kill(os.getpid(), 9)
        # A disk that stays full still lets files be removed.
        if now or (later and fate == "stays full" and name != "unlink"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def child():
        before_each_step(hook)
        return action()

    outcome = run(child)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        return outcome, pipe.read().decode() or None


def said(command):
    """All that a command tells its user, whether or not it succeeds."""
    try:
        return " ".join(command().warnings)
    except GpufitError as error:
        return f"{error} {error.hint}"

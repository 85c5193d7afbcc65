"""Give the command mounts, processes and a network of its own.

The constants are from linux/sched.h, linux/prctl.h, linux/sockios.h and linux/if.h.
"""

from __future__ import annotations

import fcntl
import os
import resource
import signal
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from .kernel import call
from .mounts import build_root, mount

_MOUNTS, _IPC, _USERS, _PROCESSES, _NETWORK = 1 << 17, 1 << 27, 1 << 28, 1 << 29, 1 << 30
_SET_PARENT_DEATH_SIGNAL = 1
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def enter(plan: dict[str, Any]) -> None:
    """Return in a new process, inside. This one stays outside, and ends as that one does."""
    folder = Path.cwd()
    _unshare(_MOUNTS | _IPC | _PROCESSES | (0 if plan["online"] else _NETWORK))
    if not plan["online"]:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    root = build_root(plan)
    reader, writer = os.pipe()
    if first := os.fork():
        os.close(writer)
        _, status = os.waitpid(first, 0)
        _end_with(int(os.read(reader, 16) or os.waitstatus_to_exitcode(status)))
    # When the first process of a namespace ends, the kernel kills all the others.
    call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    mount("proc", f"{root}/proc")
    os.chroot(root)
    os.chdir(folder)
    if command := os.fork():
        while (ended := os.wait())[0] != command:
            pass
        os.write(writer, str(os.waitstatus_to_exitcode(ended[1])).encode())
        os._exit(0)


def _unshare(namespaces: int) -> None:
    """Root does without a user namespace, in which it could not read other users' files."""
    with suppress(PermissionError):
        call("unshare", namespaces)
        return
    user, group = os.geteuid(), os.getegid()
    call("unshare", namespaces | _USERS)
    Path("/proc/self/setgroups").write_bytes(b"deny")
    Path("/proc/self/uid_map").write_bytes(f"{user} {user} 1".encode())
    Path("/proc/self/gid_map").write_bytes(f"{group} {group} 1".encode())


def _end_with(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # out here, a core file would last
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)

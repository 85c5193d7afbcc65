"""Mount the root that `layout` has planned. Only the shared folder in it leads to a real one.

The constants are from linux/mount.h and linux/fcntl.h.
"""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from .kernel import call

_BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_AT_CURRENT_FOLDER, _AT_RECURSIVE, _READ_ONLY = -100, 0x8000, 1
_ALL_USERS = [b"0", b"0", b"4294967295"]
_DEVICES = "null zero full random urandom tty".split()  # and so no GPU, and no disk
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
    "ptmx": "pts/ptmx",
}


def build_root(plan: dict[str, Any]) -> str:
    layers = plan["layers"]
    root, upper = f"{layers}/root", f"{layers}/upper"
    mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    if plan["in_memory"]:
        _move_to_memory(layers)
    Path(root).mkdir()
    _bind(upper, root)
    _make_devices(f"{root}/dev")
    # Volatile skips every fsync. Only outside a user namespace is a folder renamed without a copy.
    is_privileged = Path("/proc/self/uid_map").read_bytes().split() == _ALL_USERS
    options = "volatile,index=off," + ("redirect_dir=on" if is_privileged else "userxattr")
    for number, path in enumerate(plan["overlays"]):
        try:
            _overlay(path, upper + path, Path(layers, "work", str(number)), root + path, options)
        except OSError:
            _bind_read_only(path, root + path)
    for path in ("/sys", *plan["read_only"]):
        _bind_read_only(path, root + path)
    _bind(plan["shared"], root + plan["shared"])
    mount("tmpfs", root + layers)  # an overlay refuses to show its own upper folder
    return root


def mount(kind: str, target: str, options: str = "", flags: int = 0) -> None:
    call("mount", kind.encode(), os.fsencode(target), kind.encode(), flags, options.encode())


def _bind(source: str, target: str, flags: int = 0) -> None:
    call("mount", os.fsencode(source), os.fsencode(target), None, _BIND | flags, None)


def _bind_read_only(source: str, target: str) -> None:
    try:
        _bind(source, target, _RECURSIVE)
    except OSError:  # the user cannot reach it either
        return
    change = struct.pack("QQQQ", _READ_ONLY, 0, 0, 0)
    path = os.fsencode(target)
    call("mount_setattr", _AT_CURRENT_FOLDER, path, _AT_RECURSIVE, change, len(change))


def _overlay(lower: str, upper: str, work: Path, target: str, options: str) -> None:
    """The folders are named by descriptors, as the options would split a path at , or :."""
    work.mkdir(parents=True)
    folders = {"lowerdir": lower, "upperdir": upper, "workdir": str(work)}
    opened = {name: os.open(path, os.O_PATH) for name, path in folders.items()}
    try:
        named = [f"{name}=/proc/self/fd/{descriptor}" for name, descriptor in opened.items()]
        mount("overlay", target, ",".join([*named, options]))
    finally:
        for descriptor in opened.values():
            os.close(descriptor)
        with suppress(OSError):
            (work / "work").chmod(0o700)  # the kernel makes it with mode 000, and it must go


def _make_devices(folder: str) -> None:
    mount("tmpfs", folder, "mode=755")
    for name in _DEVICES:
        Path(folder, name).touch()
        with suppress(FileNotFoundError):
            _bind(f"/dev/{name}", f"{folder}/{name}")
    for name, target in _DEVICE_LINKS.items():
        Path(folder, name).symlink_to(target)
    for name in ("pts", "shm"):
        Path(folder, name).mkdir()
    with suppress(OSError):
        mount("devpts", f"{folder}/pts", "newinstance,ptmxmode=666")


def _move_to_memory(layers: str) -> None:
    import shutil  # it would slow every other start

    on_disk = os.open(layers, os.O_PATH)
    mount("tmpfs", layers, "mode=700")
    shutil.copytree(f"/proc/self/fd/{on_disk}/upper", f"{layers}/upper", symlinks=True)

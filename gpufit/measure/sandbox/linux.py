"""The tiers in which Linux guards: namespaces with overlays, and Landlock."""

from __future__ import annotations

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from gpufit.core.errors import EstimateError
from gpufit.measure.processes import ProcessTree, cannot_start, remove_folder
from gpufit.measure.sandbox.changes import Changes
from gpufit.measure.sandbox.entry import landlock
from gpufit.measure.sandbox.layout import ROOT, Layout, likely_places
from gpufit.measure.sandbox.tier import PythonTier, Tier

SET_UP_SECONDS = 120  # a network file system that has gone away never answers

_ENTER = "import sys; sys.path.append(sys.argv[1]); import entry; entry.main(sys.argv[2])"


class NamespaceTier(Tier):
    name = "namespaces"
    _in_memory: bool | None = None  # where the upper folder has to be, once a check has passed

    def works(self) -> bool:
        """An upper folder cannot be on NFS or on another overlay, and is then kept in memory."""
        canary = self.folder / "canary"
        for in_memory in (False, True):
            if NamespaceTier._in_memory is None:
                canary.write_bytes(b"")
                layout = self._lay_out([canary, Path.cwd()], whole=False)
                plan = {**self._plan(layout, in_memory), "canary": str(canary)}
                if _passes(self.folder, plan) and not canary.read_bytes():
                    NamespaceTier._in_memory = in_memory
                canary.unlink()
        remove_folder(self.folder / "layers")
        return NamespaceTier._in_memory is not None

    def place_of(self, path: Path) -> Path:
        return path.relative_to(ROOT)

    def start(
        self, command: Sequence[str], environment: Mapping[str, str], shown: Mapping[Path, bytes]
    ) -> tuple[ProcessTree, Changes]:
        layout = self._lay_out(likely_places(command, environment), whole=True)
        for path, content in {**({} if self.online else _hosts()), **shown}.items():
            layout.put(path, content)
        tree = _enter(self.folder, self._plan(layout, bool(self._in_memory)), command, environment)
        layers = Path(f"/proc/{tree.pid}/root{self.folder}/layers")  # with that process's mounts
        return tree, Changes(layers / "upper", view=layers / "root", original=ROOT)

    def _lay_out(self, places: Sequence[Path], whole: bool) -> Layout:
        remove_folder(self.folder / "layers")
        return Layout(self.folder / "layers" / "upper", [*places, self.folder], whole)

    def _plan(self, layout: Layout, in_memory: bool) -> dict[str, Any]:
        return {
            "tier": self.name,
            "online": self.online,
            "layers": str(self.folder / "layers"),
            "in_memory": in_memory,
            "shared": str(self.shared),
            "overlays": [*map(str, layout.overlays)],
            "read_only": [*map(str, layout.read_only)],
        }


class LandlockTier(PythonTier):
    """The hook sends Python's writes to stand-ins, and the kernel refuses all others."""

    name = "landlock"

    def works(self) -> bool:
        if not (version := landlock.version()):
            return False
        gaps = ["write to /dev/shm"]
        if version < landlock.TRUNCATE_VERSION:
            gaps.append("truncate files")
        if not self.online:
            has_tcp = version >= landlock.NETWORK_VERSION
            gaps.append("reach some network ports" if has_tcp else "use the network")
        self.warnings = [
            "The sandbox used Landlock, in place of namespaces. Shell commands and compiled code "
            f"were refused when they wrote to your files, but could {' and '.join(gaps)}."
        ]
        canary = self.folder / "canary"
        canary.write_bytes(b"")
        plan = {"tier": self.name, "online": True, "writable": [], "canary": str(canary)}
        is_guarded = _passes(self.folder, plan) and not canary.read_bytes()
        canary.unlink()
        return is_guarded

    def _launch(self, command: Sequence[str], environment: Mapping[str, str]) -> ProcessTree:
        listening = [c for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN]
        plan = {
            "tier": self.name,
            "online": self.online,
            "writable": [str(self.shared), str(self.scratch)],
            "taken_ports": [connection.laddr[1] for connection in listening if connection.laddr],
        }
        return _enter(self.folder, plan, command, environment)


def _hosts() -> dict[Path, bytes]:
    """torchrun connects to the machine's own name, which must lead to loopback without DNS."""
    hosts, own = Path("/etc/hosts").resolve(), f"127.0.0.1 {socket.gethostname()}\n"
    with suppress(OSError):
        return {hosts: f"127.0.0.1 localhost\n{own}".encode() + hosts.read_bytes()}
    return {}


def _entry_command(folder: Path, plan: Mapping[str, Any]) -> list[str]:
    (path := folder / "plan.json").write_text(json.dumps(plan))
    return [sys.executable, "-I", "-S", "-c", _ENTER, str(Path(__file__).parent), str(path)]


def _passes(folder: Path, plan: Mapping[str, Any]) -> bool:
    command = _entry_command(folder, plan)
    try:
        return not subprocess.run(command, capture_output=True, timeout=SET_UP_SECONDS).returncode
    except subprocess.TimeoutExpired:
        return False


def _enter(
    folder: Path, plan: Mapping[str, Any], command: Sequence[str], environment: Mapping[str, str]
) -> ProcessTree:
    """Return the command's processes, once the guard is in place and the command has started."""
    (report := folder / "shared" / "started").write_bytes(b"")
    plan = {**plan, "command": [*map(os.fspath, command)], "report": str(report)}
    tree = ProcessTree(_entry_command(folder, plan), environment, folder)
    deadline = time.monotonic() + SET_UP_SECONDS
    try:
        while not report.read_bytes() and tree.status() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        with report.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            error = file.read()
        report.unlink()
        if not error:
            raise EstimateError(
                f"the sandbox could not be set up: {tree.output.strip() or 'it did not answer'}",
                "Check that every mounted file system answers, or set GPUFIT_SANDBOX=landlock.",
            )
        if int(error):
            raise cannot_start(command[0], os.strerror(int(error)))
    except BaseException:
        tree.kill()
        raise
    return tree

"""Have the kernel refuse writes outside some folders, and connections to services.

The constants are from linux/landlock.h.
"""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from typing import Any

from .kernel import call, checked, prepare

REFER_VERSION, TRUNCATE_VERSION, NETWORK_VERSION, SCOPE_VERSION = 2, 3, 4, 6
# Landlock knows ports and not hosts. These stay open, if they are free, since a program's own
# processes meet there: PyTorch's tutorials use 12355, torchrun 29500, and the kernel higher ones.
OWN_PORTS = range(10000, 61000)

_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_CONNECT_TCP, _ABSTRACT_SOCKETS = 1 << 1, 1 << 0
_PATH_RULE, _PORT_RULE = 1, 2
_SET_NO_NEW_PRIVS = 38
# A GPU's driver opens its device for writing, so none but these can be used.
_DEVICES = "null zero full random urandom tty ptmx pts".split()


def version() -> int:
    """Return 0 where the kernel has no Landlock, or one that refuses every move of a file."""
    try:
        found = call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0
    return found if found >= REFER_VERSION else 0


def restrict(plan: dict[str, Any]) -> None:
    known, offline = version(), not plan["online"]
    writes = _WRITE_FILE | (_TRUNCATE if known >= TRUNCATE_VERSION else 0)
    changes = writes | _REMOVE_AND_MAKE | _REFER
    network = _CONNECT_TCP if offline and known >= NETWORK_VERSION else 0
    scopes = _ABSTRACT_SOCKETS if offline and known >= SCOPE_VERSION else 0
    handled = struct.pack("QQQ", changes, network, scopes)
    rules = call("landlock_create_ruleset", handled, len(handled), 0)
    for folder in (*plan["writable"], "/dev/shm"):  # multiprocessing keeps its locks there
        _allow(rules, folder, changes)
    for path in ("/proc", *(f"/dev/{name}" for name in _DEVICES)):
        _allow(rules, path, writes)
    if network:
        allow_port = prepare("landlock_add_rule", rules, _PORT_RULE)
        for port in set(OWN_PORTS).difference(plan["taken_ports"]):
            checked("landlock_add_rule", allow_port(struct.pack("QQ", network, port), 0))
    call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("landlock_restrict_self", rules, 0)


def _allow(rules: int, path: str, rights: int) -> None:
    with suppress(FileNotFoundError):
        rule = struct.pack("=Qi", rights, os.open(path, os.O_PATH))
        call("landlock_add_rule", rules, _PATH_RULE, rule, 0)

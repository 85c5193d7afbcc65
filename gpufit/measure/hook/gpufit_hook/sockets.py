"""Let Python's sockets reach only the addresses that the program's own processes have bound."""

from __future__ import annotations

import errno
import os
import socket
import zlib
from pathlib import Path
from typing import Any

from .wrapping import wrap, wrap_method

_OFFLINE = "The network is off in a virtual run, unless --online is given"


class SocketGuard:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._local = {None, "", "localhost", "0.0.0.0", "::", "::1", socket.gethostname()}

    def install(self) -> None:
        wrap_method(socket.socket, "bind", self._bind)
        wrap_method(socket.socket, "connect", self._send)
        wrap_method(socket.socket, "sendto", self._send)
        wrap_method(socket.socket, "connect_ex", self._try_to_connect)
        for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
            wrap(socket, name, self._look_up)

    def _bind(self, call: Any, own: socket.socket, address: Any) -> None:
        call(own, address)
        self._record(own, own.getsockname()).touch()

    def _send(self, call: Any, own: socket.socket, *args: Any) -> Any:
        if not self._is_own(own, args[-1]):
            raise ConnectionRefusedError(errno.ECONNREFUSED, _OFFLINE)
        return call(own, *args)

    def _try_to_connect(self, call: Any, own: socket.socket, address: Any) -> Any:
        return call(own, address) if self._is_own(own, address) else errno.ECONNREFUSED

    def _look_up(self, call: Any, host: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_local(host):
            raise socket.gaierror(socket.EAI_NONAME, _OFFLINE)
        return call(host, *args, **kwargs)

    def _is_own(self, own: socket.socket, address: Any) -> bool:
        if isinstance(address, tuple) and not self._is_local(address[0]):
            return False
        return self._record(own, address).exists()

    def _is_local(self, host: Any) -> bool:
        name = host.decode() if isinstance(host, bytes) else host
        return name in self._local or (name.startswith("127.") and name[-1].isdigit())

    def _record(self, own: socket.socket, address: Any) -> Path:
        """Return the file which tells all processes that one of them has bound this address."""
        name = address[1] if isinstance(address, tuple) else zlib.crc32(os.fsencode(address))
        return self._scratch / f"bound-{int(own.type)}-{name}"

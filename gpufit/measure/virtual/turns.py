"""How gpufit and a program that waits at its config take turns. Only the standard library is used.

The program writes a Server for turn 0 once it waits. gpufit then writes each turn's number, for
which the program forks, and the program writes a Server again when that fork has ended.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from gpufit.measure.virtual.protocol import write_whole

OFFER = "offer.json"
HOOKED = "hooked"  # exists once a Python of the command has started
OPENED = "opened"  # and once one has opened the config
SERVER = "server.json"
TURN = "turn.txt"
BANNER = "\n--- gpufit: another run ---\n"  # in the output, before that of each fork but the first


@dataclass(frozen=True)
class Offer:
    command: list[str]
    configs: list[str]  # real paths
    may_fork: bool

    def write(self, folder: Path) -> None:
        write_whole(folder / OFFER, json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> Offer | None:
        path = folder / OFFER
        return cls(**json.loads(path.read_bytes())) if path.exists() else None


@dataclass(frozen=True)
class Server:
    turn: int  # the last that has ended
    status: int | None = None  # of its fork

    def write(self, folder: Path) -> None:
        write_whole(folder / SERVER, json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> Server | None:
        path = folder / SERVER
        return cls(**json.loads(path.read_bytes())) if path.exists() else None

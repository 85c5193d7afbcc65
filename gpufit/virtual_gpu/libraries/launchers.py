"""Make torchrun, `accelerate launch` and torch.multiprocessing start only the first rank."""

from __future__ import annotations

import os
import subprocess
import sys
from functools import wraps
from types import ModuleType
from typing import Any


def adapt_elastic(module: ModuleType) -> None:
    """Its agent would wait for other machines, and open ports."""
    vars(module)["launch_agent"] = _launch_first_rank


def _launch_first_rank(config: Any, entrypoint: Any, args: list[Any], **_: Any) -> dict[int, Any]:
    local, nodes = config.nproc_per_node, config.max_nodes
    os.environ.update(
        dict.fromkeys(["RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"], "0"),
        WORLD_SIZE=str(local * nodes),
        ROLE_WORLD_SIZE=str(local * nodes),
        LOCAL_WORLD_SIZE=str(local),
        GROUP_WORLD_SIZE=str(nodes),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="29500",
        TORCHELASTIC_RUN_ID=str(config.run_id),
        TORCHELASTIC_RESTART_COUNT="0",
    )
    if callable(entrypoint):
        return {0: entrypoint(*args)}
    words = [str(word).replace("${local_rank}", "0") for word in args]
    status = subprocess.call([entrypoint, *words])
    if status:
        sys.exit(status if status > 0 else 128 - status)
    return {0: None}


def adapt_spawn(_: ModuleType) -> None:
    spawn: Any = sys.modules["torch.multiprocessing.spawn"]
    start = spawn.start_processes

    @wraps(start)
    def start_first(fn: Any, args: Any = (), nprocs: int = 1, *more: Any, **kwargs: Any) -> Any:
        return start(fn, args, 1, *more, **kwargs)

    spawn.start_processes = vars(sys.modules["torch.multiprocessing"])["start_processes"] = (
        start_first
    )

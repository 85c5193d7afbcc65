"""How many processes a command starts, and the changes after which it starts one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import NamedTuple

from gpufit.documents.program import Launch
from gpufit.documents.shell.commands.arguments import Argument
from gpufit.documents.shell.commands.launch_options import DEEPSPEED_FILE, VISIBLE, LaunchOptions
from gpufit.documents.shell.commands.launchers import Parts
from gpufit.documents.values import REMOVE

_SCHEDULERS = ("srun", "mpirun", "mpiexec", "horovodrun")
# Options that spread one copy of the model over several GPUs, and those whose sizes multiply.
_SPLITS = re.compile(
    r"(^|_)[tpc]p(_size)?$|(tensor|pipe|pipeline|model|context|sequence)_parallel_(size|degree|dim)$"
)
_USUAL_SPLIT = re.compile(
    r"[tpc]p(_size)?|((tensor|pipe|pipeline|context|sequence)_)?(model_)?parallel_[a-z]+"
)


class _Start(NamedTuple):
    factors: Sequence[object]  # of the number of processes. Any but a whole number leaves it open
    on_one_gpu: Mapping[str, object]
    is_always_distributed: bool = False


def launch_of(parts: Parts, options: LaunchOptions, settings: Sequence[Argument]) -> Launch:
    launcher = _launcher(parts, options)
    start = _STARTS.get(launcher or "", _one_process)(options)
    is_known = all(map(_is_count, start.factors))
    is_hidden = not start.on_one_gpu.keys() - {VISIBLE} and _may_start_several(parts)
    keys = {str(argument.key[0]) for argument in options.arguments} | options.defaults.keys()
    steps = "--gradient_accumulation_steps"
    return Launch(
        frozenset(keys - {DEEPSPEED_FILE}),
        _product(start.factors) if is_known and not is_hidden else None,
        _processes_per_model(settings),
        start.on_one_gpu,
        steps if type(options.get(steps)) is int else None,
        start.is_always_distributed,
    )


def _launcher(parts: Parts, options: LaunchOptions) -> str | None:
    """The one in the command, or else the one that a framework's own command starts."""
    if parts.launcher or not parts.framework:
        return parts.launcher
    if chosen := options.get("--launcher"):
        return str(chosen)
    has_count = options.get("--nproc_per_node") or options.get("--nnodes")
    return "torchrun" if has_count else parts.framework.launcher


def _one_process(options: LaunchOptions) -> _Start:
    return _Start([], _one_visible(options))


def _torchrun(options: LaunchOptions) -> _Start:
    each, nodes = options.get("--nproc_per_node") or 1, options.get("--nnodes") or 1
    changes = _given(options, {"--nproc_per_node": 1, "--nnodes": 1})
    if nodes != 1:
        changes |= _on_first_node(options, "--node_rank", "--master_addr", "--rdzv_endpoint")
    return _Start([_visible(options) if each in ("gpu", "auto") else each, nodes], changes, True)


def _deepspeed(options: LaunchOptions) -> _Start:
    changes = _given(
        options,
        {
            "--num_gpus": 1,
            "--num_nodes": 1,
            "--include": "localhost:0",
            "--exclude": REMOVE,
            "--hostfile": REMOVE,
        },
    )
    if slots := options.get("--include"):
        return _Start([_listed(slots)], changes, True)
    nodes = options.get("--num_nodes") or (None if options.get("--hostfile") else 1)
    if each := options.get("--num_gpus"):
        return _Start([each, nodes], changes, True)
    each = None if options.get("--exclude") else _visible(options)
    return _Start([each, nodes], changes | _one_visible(options), True)


def _accelerate(options: LaunchOptions) -> _Start:
    if options.has_accelerate_file and not options.engine:  # it then ignores num_processes
        return _one_process(options)
    changes = _given(options, {"--num_processes": 1, "--num_machines": 1, "--multi_gpu": REMOVE})
    ids = _listed(options.get("--gpu_ids"))
    if ids and ids > 1:  # with a file for several GPUs it refuses a single id
        changes["--gpu_ids"] = "all" if options.file_engine else 0
    count = options.get("--num_processes") or ids or _visible(options)
    is_distributed = options.file_engine is not None or options.engine not in (None, "multi_gpu")
    return _Start([count], changes | _one_visible(options), is_distributed)


def _by_variables(options: LaunchOptions, each: object, is_distributed: bool) -> _Start:
    nodes = options.get("NNODES") or 1
    changes = _given(options, {"NPROC_PER_NODE": 1, "NNODES": 1}) | _one_visible(options)
    if nodes != 1:
        changes |= _on_first_node(options, "NODE_RANK", "MASTER_ADDR")
    return _Start([options.get("NPROC_PER_NODE") or each, nodes], changes, is_distributed)


def _llamafactory(options: LaunchOptions) -> _Start:
    """It starts torchrun if it sees several GPUs, or is forced to."""
    is_forced = str(options.get("FORCE_TORCHRUN")).lower() in ("1", "true", "y")
    if _visible(options) == 1 and not is_forced:
        return _one_process(options)
    return _by_variables(options, _visible(options), is_forced)


def _swift(options: LaunchOptions) -> _Start:
    return _by_variables(options, 1, bool(options.get("NPROC_PER_NODE") or options.get("NNODES")))


_STARTS: Mapping[str, Callable[[LaunchOptions], _Start]] = {
    "torchrun": _torchrun,
    "deepspeed": _deepspeed,
    "accelerate": _accelerate,
    "llamafactory": _llamafactory,
    "swift": _swift,
}


def _given(options: LaunchOptions, changes: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in changes.items() if options.get(key) is not None}


def _on_first_node(options: LaunchOptions, rank: str, *addresses: str) -> dict[str, object]:
    """Alone, any other node would wait for the first. What a scheduler fills in can stay."""
    changes: dict[str, object] = {rank: 0} if type(options.get(rank)) is int else {}
    for key in addresses:
        if isinstance(address := options.get(key), str):
            changes[key] = re.sub(r"^[^:]*", "localhost", address)
    return changes


def _visible(options: LaunchOptions) -> int | None:
    return _listed(options.get(VISIBLE))


def _one_visible(options: LaunchOptions) -> dict[str, object]:
    """One process that sees several GPUs may use them all."""
    return {VISIBLE: 0} if (_visible(options) or 1) > 1 else {}


def _listed(devices: object) -> int | None:
    """The number of GPUs in `0,1`, or in DeepSpeed's `host:0,1@other:0,1`."""
    hosts = str(devices).split("@")
    is_list = all(re.fullmatch(r"([\w.-]+:)?\d+(, ?\d+)*", host) for host in hosts)
    return len(re.split("[,@]", str(devices))) if is_list else None


def _may_start_several(parts: Parts) -> bool:
    """Whether the count may be in a variable that is unknown, or is up to a scheduler."""
    return (
        any(word.text in _SCHEDULERS for word in parts.wrappers)
        or parts.name.endswith(".sh")
        or not all(word.known_start for word in parts.launcher_words)
    )


def _processes_per_model(settings: Sequence[Argument]) -> int | None:
    sizes = {str(one.key[-1]): one.value for one in settings if not isinstance(one.value, bool)}
    splits = {
        name: size
        for name, size in sizes.items()
        if _SPLITS.search(name) and size != 1 and not name.startswith(("expert", "virtual"))
    }
    is_usual = all(_USUAL_SPLIT.fullmatch(name) and _is_count(n) for name, n in splits.items())
    return _product(list(splits.values())) if is_usual else None


def _is_count(value: object) -> bool:
    return type(value) is int and 0 < value < 10**6


def _product(counts: Sequence[object]) -> int:
    return prod(count for count in counts if isinstance(count, int))

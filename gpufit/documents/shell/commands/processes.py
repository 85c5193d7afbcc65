"""What a launcher adds to a run: its number of processes, and Accelerate's own settings."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

from gpufit.core.doubts import Doubt
from gpufit.documents.document import read_document
from gpufit.documents.program import Launch
from gpufit.documents.shell.commands.arguments import Argument, value_of
from gpufit.documents.shell.commands.launchers import Parts
from gpufit.documents.shell.words import Word
from gpufit.documents.values import REMOVE

_COUNTS = "--nproc_per_node --nnodes --num_gpus --num_nodes --num_processes NPROC_PER_NODE NNODES"
# The launchers' options that matter here. In a command's data they keep their dashes.
OPTIONS = """nproc_per_node nnodes num_gpus num_nodes include num_processes num_machines multi_gpu
mixed_precision config_file accelerate_config""".split()
_ACCELERATE_OPTIONS = """gradient_accumulation_steps use_deepspeed use_fsdp zero_stage
deepspeed_config_file offload_optimizer_device offload_param_device dynamo_backend""".split()
# Options that spread one copy of the model over several GPUs, and those whose sizes multiply.
_SPLITS = re.compile(
    r"(^|_)[tpc]p(_size)?$|(tensor|pipe|pipeline|model|context|sequence)_parallel_(size|degree|dim)$"
)
_USUAL_SPLIT = re.compile(
    r"[tpc]p(_size)?|((tensor|pipe|pipeline|context|sequence)_)?(model_)?parallel_[a-z]+"
)
_VISIBLE = "CUDA_VISIBLE_DEVICES"
# A Trainer has the same file under this key.
DEEPSPEED_FILE = "deepspeed"


@dataclass
class Launching:
    arguments: list[Argument] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)  # from an Accelerate config file
    launch: Launch = field(default_factory=Launch)
    doubts: list[Doubt] = field(default_factory=list)

    def get(self, key: str) -> Any:
        given = [argument.value for argument in self.arguments if argument.key == (key,)]
        return given[-1] if given else self.defaults.get(key)


def read_launching(
    parts: Parts,
    options: Sequence[Argument],
    environment: Mapping[str, Word],
    find: Callable[[str], Path | None],
) -> Launching:
    """`options` are those that were given to the launcher."""
    names = [*OPTIONS, *(_ACCELERATE_OPTIONS if parts.launcher == "accelerate" else ())]
    found = Launching([_as_launch_key(option) for option in options if option.key[0] in names])
    framework = parts.framework
    if (
        framework
        and not parts.launcher
        and (framework.uses_every_gpu or framework.dialect == "swift")
    ):
        found.arguments += _variables(environment, "NPROC_PER_NODE", "NNODES")
    if name := found.get("--config_file") or found.get("--accelerate_config"):
        _read_accelerate_file(found, str(name), find(str(name)))
    _note_engines(found)
    counts = {key: found.get(key) for key in _COUNTS.split() if found.get(key) is not None}
    on_one_gpu: dict[str, object] = dict.fromkeys(counts, 1)
    takes_all = parts.launcher in ("deepspeed", "accelerate") or (
        framework and framework.uses_every_gpu
    )
    if found.get("--include"):
        counts["--include"], on_one_gpu["--include"] = (
            _listed(found.get("--include")),
            "localhost:0",
        )
    elif takes_all and counts.keys() <= {"--num_nodes", "NNODES"}:
        found.arguments += _variables(environment, _VISIBLE)
        counts[_VISIBLE] = _listed(found.get(_VISIBLE))
        on_one_gpu |= {_VISIBLE: 0} if counts[_VISIBLE] else {}
    if found.get("--multi_gpu"):
        on_one_gpu["--multi_gpu"] = REMOVE
    if found.get("--num_machines"):
        on_one_gpu["--num_machines"] = 1
    is_known = all(type(count) is int and 0 < count < 10**6 for count in counts.values())
    is_hidden = not counts and _may_start_several(parts)
    keys = {str(argument.key[0]) for argument in found.arguments} | found.defaults.keys()
    steps = "--gradient_accumulation_steps"
    found.launch = Launch(
        frozenset(keys - {DEEPSPEED_FILE}),
        prod(counts.values()) if is_known and not is_hidden else None,
        on_one_gpu=on_one_gpu,
        accumulation_key=steps if type(found.get(steps)) is int else None,
    )
    return found


def processes_per_model(settings: Sequence[Argument]) -> int | None:
    sizes = {str(one.key[-1]): one.value for one in settings if not isinstance(one.value, bool)}
    splits = {name: size for name, size in sizes.items() if _SPLITS.search(name) and size != 1}
    splits = {
        name: size for name, size in splits.items() if not name.startswith(("expert", "virtual"))
    }
    usual = [size for name, size in splits.items() if _USUAL_SPLIT.fullmatch(name)]
    counts = [size for size in usual if isinstance(size, int) and 0 < size < 10**6]
    return prod(counts) if len(counts) == len(splits) else None


def _as_launch_key(option: Argument) -> Argument:
    name = option.key[0]
    return replace(
        option, key=(DEEPSPEED_FILE if name == "deepspeed_config_file" else f"--{name}",)
    )


def _variables(environment: Mapping[str, Word], *names: str) -> list[Argument]:
    values = {name: environment[name] for name in names if name in environment}
    return [
        Argument((name,), value_of([word]), "value", [word], [word])
        for name, word in values.items()
    ]


def _listed(devices: object) -> int | None:
    """The number of GPUs in `0,1`, or in DeepSpeed's `host:0,1@other:0,1`."""
    hosts = str(devices).split("@")
    is_list = all(re.fullmatch(r"([\w.-]+:)?\d+(,\d+)*", host) for host in hosts)
    return len(re.split("[,@]", str(devices))) if is_list else None


def _may_start_several(parts: Parts) -> bool:
    """Whether the count may be in a variable that is unknown, or is up to a scheduler."""
    is_scheduled = any(
        word.text in ("srun", "mpirun", "mpiexec", "horovodrun") for word in parts.wrappers
    )
    return (
        is_scheduled
        or parts.name.endswith(".sh")
        or not all(word.known_start for word in parts.launcher_words)
    )


def _read_accelerate_file(found: Launching, name: str, path: Path | None) -> None:
    if path is None:
        message = f"The launcher's config {name} was not found, and may shard or offload the model."
        found.doubts.append(Doubt(message, "either"))
        return
    stated = read_document(path).data
    kind, engine = str(stated.get("distributed_type")), stated.get("deepspeed_config")
    values = {**stated, **(engine if kind == "DEEPSPEED" and isinstance(engine, dict) else {})}
    values |= {"use_deepspeed": kind == "DEEPSPEED", "use_fsdp": kind in ("FSDP", "MEGATRON_LM")}
    if isinstance(compiler := stated.get("dynamo_config"), dict):
        values |= compiler
    for option in ("num_processes", "num_machines", "mixed_precision", *_ACCELERATE_OPTIONS):
        key = DEEPSPEED_FILE if option == "deepspeed_config_file" else f"--{option}"
        if value := values.get(option):
            found.defaults[key] = value


def _note_engines(found: Launching) -> None:
    if found.get("--use_fsdp"):
        found.doubts.append(Doubt("FSDP (from Accelerate's settings) is not modelled.", "either"))
    if str(found.get("--dynamo_backend")).lower() not in ("none", "no"):
        message = "torch.compile (from Accelerate's settings) is not modelled."
        found.doubts.append(Doubt(message, "either"))
    if found.get("--use_deepspeed") and not found.get(DEEPSPEED_FILE):
        zero = {"stage": found.get("--zero_stage") or 2}  # Accelerate's default
        for part in ("offload_optimizer", "offload_param"):
            zero[part] = found.get(f"--{part}_device") or "none"
        found.defaults[DEEPSPEED_FILE] = {"zero_optimization": zero}

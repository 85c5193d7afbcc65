"""From a framework's name for an optimizer to the one that is traced."""

from __future__ import annotations

import re
from collections.abc import Mapping

from gpufit.config.config import Config, Key
from gpufit.config.hints import key_path
from gpufit.config.references import leaves
from gpufit.core.doubts import OPTIMIZER_STATE, TRAINING_STATE, Notes
from gpufit.core.run import Optimizer
from gpufit.dialects.dialect import Setup

# Whether each argument that a file gives to the optimizer's class is on.
Arguments = Mapping[str, bool]

_NAMES: dict[Optimizer, str] = {
    "adamw": "adamw adam adamwtorch radam nadam radamw nadamw decoupledadamw",
    "adamw-fused": "adamwtorchfused adamwapexfused fusedadam fusedadamw",
    "adamw-looped": "adamwhf",
    "adamw-8bit": "adamw8bit adam8bit adamwbnb8bit adamwtorch8bit bnbadam8bit bnbadamw8bit",
    "adamw-paged-8bit": "pagedadamw8bit pagedadam8bit",
    "adamw-paged-32bit": "pagedadamw32bit pagedadamw pagedadam",
    "adafactor": "adafactor",
    "rmsprop": "rmsprop",
    "sgd-momentum": "sgd momentum nesterov sgdnesterov",
}
_TRACED = {name: traced for traced, names in _NAMES.items() for name in names.split()}
_ADAMW = """adamw adamwtorch adamwtorchfused adamwapexfused fusedadamw adamwhf pagedadamw32bit
pagedadamw""".split()
# torch's optimizers that add the weight decay to the gradients, in a copy of all of them.
# Adam and RAdam do so too, but free the copy before their step reaches its peak.
_COUPLED = ("nadam", "rmsprop", "sgd", "momentum", "nesterov", "sgdnesterov")
_WITH_COUPLED_DECAY: dict[Optimizer, Optimizer] = {
    "adamw": "nadam-coupled",
    "rmsprop": "rmsprop-coupled",
    "sgd": "sgd-coupled",
    "sgd-momentum": "sgd-momentum-coupled",
}
_ABOUT_DECAY = ("weight_decay", "wd", "decoupled_weight_decay")
# These keep at most AdamW's two values for each weight. `auto` is Ultralytics' choice of one.
_NO_LARGER = """lion lion8bit pagedlion8bit lion32bit pagedlion32bit sgd8bit sgdnesterov8bit adagrad
adadelta adamax lamb fusedlamb lars novograd fusedsgd rmsproptf musgd auto""".split()


def _plain(name: str | None) -> str:
    return re.sub(r"[^a-z0-9]", "", (name or "adamw").rpartition(".")[2].lower())


def arguments_in(config: Config, block: Key) -> Arguments:
    stated = config.get(block)
    names = stated if isinstance(stated, dict) else {}
    keys = {name: (*key_path(block), name) for name in names}
    return {name: config.is_on(key) for name, key in keys.items() if config.get(key) is not None}


def is_32bit_adamw(name: str | None) -> bool:
    """Returns whether 8-bit AdamW would be the same optimizer with less state."""
    return _plain(name) in _ADAMW


def in_8_bits(name: str | None, arguments: Arguments) -> str | None:
    """Returns the class in bitsandbytes that takes the same steps with less state, if any does.

    Its Adam differs from its AdamW only in the default decay: both apply it to the weights.
    """
    if arguments.get("amsgrad"):
        return None
    if _plain(name) == "adam" and not arguments.get("weight_decay"):
        return "bitsandbytes.optim.Adam8bit"
    return "bitsandbytes.optim.AdamW8bit" if is_32bit_adamw(name) else None


def traced_optimizer(
    name: str | None, notes: Notes, arguments: Arguments | None = None
) -> Optimizer:
    if name is None:
        notes.assumptions.append("The optimizer is torch's AdamW.")
    traced = _TRACED.get(_plain(name))
    if traced is None:
        message = f"The optimizer {name} is not modelled; AdamW was traced in its place."
        if _plain(name) in _NO_LARGER:
            notes.doubt(message, "saves", OPTIMIZER_STATE | {"workspace"})
        else:
            notes.doubt(message, "either", TRAINING_STATE)
        return "adamw"
    if "paged" in traced:
        notes.assumptions.append("The paged optimizer's state stays on the GPU, as paging is slow.")
    return _with_arguments(traced, _plain(name), arguments or {})


def optimizer_of(setup: Setup, notes: Notes) -> Optimizer:
    """Returns the one to trace for a file that may state its weight decay anywhere."""
    config = setup.config
    in_use = {
        name
        for key, _ in leaves(config.data)
        if (name := str(key[-1]).lower()) in _ABOUT_DECAY and config.is_on(key)
    }
    # DeepSpeed's own Adam is AdamW, unless it is told otherwise.
    is_decoupled = "decoupled_weight_decay" in in_use or setup.dialect.name == "deepspeed"
    arguments = {
        "weight_decay": bool(in_use & {"weight_decay", "wd"}),
        "decoupled_weight_decay": is_decoupled,
    }
    return traced_optimizer(setup.settings.optimizer, notes, arguments)


def _with_arguments(traced: Optimizer, name: str, arguments: Arguments) -> Optimizer:
    is_fused = arguments.get("fused") and name in ("adamw", "adam", "sgd")  # the rest cannot be
    is_looped = arguments.get("foreach") is False
    if traced == "adamw" and (is_fused or is_looped):
        return "adamw-fused" if is_fused else "adamw-looped"
    if traced == "sgd-momentum" and arguments.get("momentum") is False:
        traced = "sgd"
    is_coupled = name in _COUPLED and not arguments.get("decoupled_weight_decay")
    copies_gradients = is_coupled and arguments.get("weight_decay") and not (is_fused or is_looped)
    return _WITH_COUPLED_DECAY[traced] if copies_gradients else traced

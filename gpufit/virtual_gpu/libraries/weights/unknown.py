"""Stand in for weights whose names and shapes are unknown: at a URL, or in a pickle on the hub.

The model that they are meant for has its shapes already, and stays as it is.
"""

from __future__ import annotations

import inspect
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlparse

import torch
from torch.nn.modules.module import _IncompatibleKeys

from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.libraries.weights.patching import loading, note_unread_weights, wrap

Function = Callable[..., Any]

_WRAPPERS = ("model", "state_dict", "module", "model_state_dict", "ema", "params")

_handed_out = False


class UnknownWeights(OrderedDict[str, Any]):
    """An empty state dict that lets a program unwrap it, and drop a classifier from it."""

    def __init__(self, name: str = "") -> None:
        super().__init__()
        self.name = name

    def __missing__(self, key: str) -> UnknownWeights:
        if key in _WRAPPERS:
            return self
        raise KeyError(
            f"{key} is looked up in {self.name}, which gpufit does not download. Run the command"
            " once without gpufit, so that the file is cached."
        )

    def __delitem__(self, key: str) -> None:
        if key in self:
            super().__delitem__(key)

    def pop(self, key: str, default: Any = None) -> Any:
        return super().pop(key, default)


def state_dict(name: str, map_location: Any = None) -> UnknownWeights:
    global _handed_out
    _handed_out = True
    note_unread_weights()
    if isinstance(map_location, str | torch.device) and torch.device(map_location).type == "cuda":
        channel.doubt(f"{name} is loaded onto the GPU, and its size is unknown", "adds")
    return UnknownWeights(name)


def install(_: ModuleType) -> None:
    wrap(torch.hub, "load_state_dict_from_url", _load_from_url)
    wrap(torch.nn.Module, "load_state_dict", _load_state_dict)


def adapt_timm(builder: ModuleType) -> None:
    """timm builds the whole model first, and loading only overwrites its values."""

    def skip(
        _: Function, model: Any, pretrained_cfg: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        with loading((pretrained_cfg or {}).get("architecture", type(model).__name__)):
            pass

    wrap(builder, "load_pretrained", skip)


def adapt_peft(save_and_load: ModuleType) -> None:
    """An adapter's layers are built from adapter_config.json, which is enough."""

    def load(original: Function, model_id: Any, *args: Any, **kwargs: Any) -> Any:
        from huggingface_hub.errors import EntryNotFoundError, HFValidationError

        with loading(model_id):
            try:
                return original(model_id, *args, **kwargs)
            except (EntryNotFoundError, HFValidationError):
                return state_dict(str(model_id))

    def apply(
        original: Function, model: Any, peft_model_state_dict: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if isinstance(peft_model_state_dict, UnknownWeights):
            return _IncompatibleKeys([], [])
        return original(model, peft_model_state_dict, *args, **kwargs)

    wrap(save_and_load, "load_peft_weights", load)
    wrap(save_and_load, "set_peft_model_state_dict", apply)


def _load_from_url(original: Function, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    name = given.get("file_name") or Path(urlparse(given["url"]).path).name
    folder = given.get("model_dir") or Path(torch.hub.get_dir(), "checkpoints")
    with loading(name):
        if Path(folder, name).exists():
            return original(*args, **kwargs)
        return state_dict(name, given.get("map_location"))


def _load_state_dict(
    original: Function, module: torch.nn.Module, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    """Unknown weights whose keys the program has renamed or filtered arrive as any empty dict."""
    if _handed_out and isinstance(state_dict, dict) and not state_dict:
        return _IncompatibleKeys([], [])
    return original(module, state_dict, *args, **kwargs)

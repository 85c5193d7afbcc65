"""Let `from_pretrained` of Transformers and diffusers work from a model's config alone.

Where no safetensors header tells the shapes, the library is handed a folder with one that is
made from the config. Its own code for dtypes, device maps and quantization runs unchanged.
"""

from __future__ import annotations

import copy
import inspect
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.libraries.weights import checkpoints, safetensors_files, ties
from gpufit.virtual_gpu.libraries.weights.patching import loading, wrap
from gpufit.virtual_gpu.libraries.weights.source import Source

Function = Callable[..., Any]

_ABOUT_THE_FILES = ("revision", "subfolder", "variant", "use_safetensors", "from_tf", "from_flax")
_ADAPTER_CONFIG = "adapter_config.json"


def adapt_transformers(modeling: ModuleType) -> None:
    # Threads would load the weights in a different order each time, and two traces would differ.
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    wrap(modeling.PreTrainedModel, "from_pretrained", _load_transformer)
    wrap(modeling.PreTrainedModel, "tie_weights", ties.tie_without_values)


def adapt_diffusers(modeling: ModuleType) -> None:
    wrap(modeling.ModelMixin, "from_pretrained", _load_diffuser)


def adapt_pipelines(pipelines: ModuleType) -> None:
    wrap(pipelines.DiffusionPipeline, "from_pretrained", _load_pipeline)


def _load_transformer(
    original: Function, cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any
) -> Any:
    name = pretrained_model_name_or_path
    if name is None or kwargs.get("gguf_file") or Path(name).is_file():
        return original(cls, name, *args, **kwargs)
    source = Source(str(name), kwargs)
    stored = source.config()
    with loading(name), ties.as_in(stored):
        if not stored and (adapter := source.find(_ADAPTER_CONFIG)):
            base = json.loads(adapter.read_bytes())["base_model_name_or_path"]
            kwargs["adapter_kwargs"] = kwargs.get("adapter_kwargs") or {}
            kwargs["adapter_kwargs"]["_adapter_model_path"] = str(name)
            return _load_transformer(original, cls, base, *args, **kwargs)
        # bitsandbytes keeps a 4-bit weight's shape among the values, and a header has none.
        needs_values = (stored.get("quantization_config") or {}).get("load_in_4bit")
        if source.has_weights("model", "pytorch_model", with_data=bool(needs_values)):
            return original(cls, name, *args, **kwargs)
        config, options = _config_and_options(cls, source, kwargs)
        weights = checkpoints.of_transformer(cls, config, args, options)
        folder = _stand_in(source, "model.safetensors", weights)
        loaded = original(cls, folder, *args, **_for_stand_in(kwargs))
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        for module in model.modules():
            _rename(module, "name_or_path", folder, name)
            _rename(getattr(module, "config", None), "_name_or_path", folder, name)
        return loaded


def _config_and_options(cls: Any, source: Source, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The checkpoint's config with the program's changes, and the constructor's own keywords."""
    config, rest = kwargs.get("config"), kwargs.copy()
    for name in ("config", "dtype", "torch_dtype", "quantization_config"):
        rest.pop(name, None)
    if not hasattr(config, "to_dict"):
        if config is None:
            source.require("config.json")
        config, rest = cls.config_class.from_pretrained(
            config or source.name, return_unused_kwargs=True, **rest
        )
    accepted = inspect.signature(cls.__init__).parameters
    return copy.deepcopy(config), {name: rest[name] for name in rest if name in accepted}


def _load_diffuser(
    original: Function, cls: Any, pretrained_model_name_or_path: Any, **kwargs: Any
) -> Any:
    name = pretrained_model_name_or_path
    source = Source(str(name), kwargs)
    with loading(source):
        if source.has_weights("diffusion_pytorch_model", "diffusion_pytorch_model"):
            return original(cls, name, **kwargs)
        config = json.loads(source.require("config.json").read_bytes())
        with torch.device("meta"):
            model = cls.from_config(config | {key: kwargs[key] for key in config if key in kwargs})
        folder = _stand_in(source, "diffusion_pytorch_model.safetensors", model.state_dict())
        loaded = original(cls, folder, **_for_stand_in(kwargs))
        (loaded[0] if isinstance(loaded, tuple) else loaded).register_to_config(_name_or_path=name)
        return loaded


def _load_pipeline(
    original: Function, cls: Any, pretrained_model_name_or_path: Any, **kwargs: Any
) -> Any:
    """A pipeline looks for its weights before it loads its models, which can do without."""
    name = pretrained_model_name_or_path
    with loading(name):
        source = Source(str(name), kwargs)
        index, files = json.loads(source.require(cls.config_name).read_bytes()), source.files()
        folders = {Path(file).parts[0] for file in files}
        for part, kind in index.items():
            is_needed = isinstance(kind, list) and len(kind) == 2 and kind[0] and part[0] != "_"
            if is_needed and not source.is_folder and part not in folders and part not in kwargs:
                source.require(f"{part}/config.json")  # which says why it cannot be had
        if not any(file.endswith(".safetensors") for file in files):
            kwargs = kwargs | {"variant": None, "use_safetensors": None}
        return original(cls, name, **kwargs)


def _stand_in(source: Source, file: str, weights: dict[str, torch.Tensor]) -> str:
    """The folder stays, since weights that are offloaded to disk are read from it later."""
    folder = Path(tempfile.mkdtemp(prefix="model-", dir=channel.folder))
    for name in ("config.json", "generation_config.json"):
        if path := source.find(name):
            shutil.copyfile(path, folder / name)
    safetensors_files.write(weights, folder / file, {"format": "pt"})
    return str(folder)


def _for_stand_in(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name not in _ABOUT_THE_FILES}


def _rename(owner: Any, attribute: str, folder: str, name: Any) -> None:
    if getattr(owner, attribute, None) == folder:
        setattr(owner, attribute, str(name))

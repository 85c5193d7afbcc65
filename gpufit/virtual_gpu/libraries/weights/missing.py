"""Name a model's missing file, where Transformers blames the network or says nothing."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.libraries.weights.patching import wrap
from gpufit.virtual_gpu.libraries.weights.repository import MissingFileError
from gpufit.virtual_gpu.libraries.weights.source import Source

Function = Callable[..., Any]


def adapt_cached_files(hub: ModuleType) -> None:
    wrap(hub, "cached_file", _name_the_cause)


def adapt_tokenizers(base: ModuleType) -> None:
    wrap(base.PreTrainedTokenizerBase, "from_pretrained", _load_tokenizer)


def _name_the_cause(original: Function, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except OSError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, MissingFileError):
            cause = cause.__cause__
        if cause is None:
            raise
        raise OSError(str(cause)) from None


def _load_tokenizer(
    original: Function, cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any
) -> Any:
    """Transformers 5 makes a tokenizer with no vocabulary, whose texts come out far too short."""
    name = pretrained_model_name_or_path
    files = list(cls.vocab_files_names.values())
    if files and not kwargs.get("gguf_file") and not Path(name).is_file():
        source = Source(str(name), kwargs)
        if not any(map(source.find, ["tokenizer.json", *files, "tokenizer.model", "tekken.json"])):
            if not source.is_folder:
                source.require("tokenizer.json")
            channel.doubt(
                f"{source} has no tokenizer files, so texts may be cut into too few tokens.", "adds"
            )
    return original(cls, name, *args, **kwargs)

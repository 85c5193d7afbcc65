"""One module a framework: from a config to a run, and from a lever to edits."""

from __future__ import annotations

from gpufit.config.dialect import Dialect
from gpufit.config.hints import check_name
from gpufit.config.source import Source
from gpufit.dialects.axolotl import Axolotl
from gpufit.dialects.deepspeed import DeepSpeed
from gpufit.dialects.generic import Generic
from gpufit.dialects.hydra import Hydra, HydraLightning
from gpufit.dialects.kohya import Kohya
from gpufit.dialects.lightning import Lightning
from gpufit.dialects.litgpt import LitGpt
from gpufit.dialects.llamafactory import LlamaFactory, LlamaFactoryV1
from gpufit.dialects.nemo import Nemo
from gpufit.dialects.plain import Plain
from gpufit.dialects.torchtune import Torchtune
from gpufit.dialects.transformers import Transformers
from gpufit.dialects.trl import Trl
from gpufit.dialects.ultralytics import Ultralytics
from gpufit.documents import dotted

# The first to recognise a file reads it, so the more particular come first.
DIALECTS: tuple[type[Dialect], ...] = (
    Plain,
    Axolotl,
    LlamaFactory,
    LlamaFactoryV1,
    Trl,
    Transformers,
    Torchtune,
    LitGpt,
    DeepSpeed,
    Nemo,
    HydraLightning,
    Hydra,
    Lightning,
    Kohya,
    Ultralytics,
    Generic,
)
NAMES = tuple(dict.fromkeys(dialect.name for dialect in DIALECTS))


def read_config(source: Source) -> Dialect:
    for setting, key in source.hints.keys.items():
        if not source.has(key):
            message = f"--key {setting}={dotted(key)} names a key that the file does not have"
            raise source.error(None, message, "Check its spelling and letter case.")
    if source.has("distributed_type") and source.has("compute_environment", "num_processes"):
        count = int(source.number("num_processes"))
        many = count > 1 and source.is_on("distributed_type")
        raise source.error(
            None,
            "this is an Accelerate launcher file, which sets no batch size",
            f"Pass the training config instead{f', with --set world_size={count}' * many}.",
        )
    if name := source.hints.dialect:
        check_name(name, NAMES, "--dialect")
        named = [dialect for dialect in DIALECTS if dialect.name == name]
        return next((d for d in named if d.recognises(source)), named[-1])(source)
    return next(dialect for dialect in DIALECTS if dialect.recognises(source))(source)

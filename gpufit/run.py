"""What is trained and how, in no framework's words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Dtype = Literal["fp32", "bf16", "fp16"]
Attention = Literal["auto", "eager", "sdpa", "flash"]
Task = Literal[
    "causal-lm",
    "masked-lm",
    "seq2seq",
    "sequence-classification",
    "image-classification",
    "feature-extraction",
]
Optimizer = Literal["adamw", "adamw-fused", "sgd", "sgd-momentum"]

DTYPE_NAMES: dict[str, Dtype] = {
    **dict.fromkeys(["fp32", "float32", "float"], "fp32"),
    **dict.fromkeys(["bf16", "bfloat16"], "bf16"),
    **dict.fromkeys(["fp16", "float16", "half"], "fp16"),
}


@dataclass(frozen=True)
class TransformersModel:
    """A model that the Transformers library builds from the text of a config.json."""

    name: str
    config_json: str


@dataclass(frozen=True)
class GenericTransformer:
    """The dimensions of a model whose own code is unknown."""

    width: int
    heads: int
    feed_forward: int
    vocabulary: int


@dataclass(frozen=True)
class Loop:
    """The habits of a training loop that move its peak. The defaults are a hand-written loop's."""

    zero_grad: Literal["before-forward", "before-backward", "after-step"] = "before-forward"
    # How long the model's outputs, and so the logits, stay referenced.
    outputs_until: Literal["backward", "step-end", "next-forward"] = "next-forward"
    clips: bool = True
    # Whether all micro-batches of a step go to the GPU before the first one runs.
    prefetches: bool = False
    # Whether outputs are copied to fp32 after an autocast forward, as Accelerate does.
    upcasts_outputs: bool = False
    # Whether a decoder builds its key-value cache although it is training.
    use_cache: bool = False


@dataclass(frozen=True)
class Run:
    """Everything about a training run that decides its memory."""

    model: TransformersModel | GenericTransformer
    task: Task
    micro_batch: int
    accumulation: int = 1
    eval_batch: int | None = None  # None: the run never evaluates
    seq_len: int | None = None
    target_len: int | None = None  # of a seq2seq model's output; None: as long as the input
    image_size: int | None = None
    layers: int | None = None  # None: as many as the model has
    weights: Dtype = "fp32"
    autocast: Dtype | None = None
    checkpointing: bool = False
    optimizer: Optimizer = "adamw"
    attention: Attention = "auto"
    padded: bool | None = None  # None: batches may come either way
    loop: Loop = Loop()
    stand_in: bool = False  # the real run uses other code for the same model

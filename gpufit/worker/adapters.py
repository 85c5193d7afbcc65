"""LoRA through peft, over a base that may be stored as bitsandbytes would store it."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import nn

from gpufit.errors import EstimateError
from gpufit.run import Lora, Quantization, Run
from gpufit.worker.tensors import DTYPES

# bitsandbytes keeps one fp32 scale for 64 weights; quantized again, one more for 256 scales.
WEIGHT_BLOCK = 64
SCALE_BLOCK = 256


def add_adapters(model: Any, lora: Lora, run: Run) -> None:
    """In place. Only the adapters, and the modules trained beside them, stay trainable."""
    try:
        import peft
    except ModuleNotFoundError:
        raise EstimateError(
            "tracing LoRA needs peft", "Install it with: pip install peft"
        ) from None

    if run.quantization and run.quantization.upcasts:
        model.float()
    bases = _quantizable(model)
    config = peft.LoraConfig(
        r=lora.rank,
        target_modules=list(lora.targets) if isinstance(lora.targets, tuple) else lora.targets,
        lora_dropout=lora.dropout,
        modules_to_save=list(lora.also_trained) or None,
        task_type="SEQ_CLS" if run.task == "sequence-classification" else None,
    )
    peft.get_peft_model(model, config)
    for name, module in model.named_modules():
        if name.endswith(("lora_A", "lora_B")):
            module.to(DTYPES[lora.dtype])
        if run.quantization and run.autocast and hasattr(module, "lora_A"):
            module.cast_input_dtype_enabled = False  # as in peft's layers for bitsandbytes
    if run.quantization:
        for layer in bases:
            _quantize(layer, run.quantization)


def _quantizable(model: Any) -> list[nn.Module]:
    """All linear layers but the head and those that Transformers keeps in fp32."""
    spared = set(getattr(model, "_keep_in_fp32_modules", None) or ())
    return [
        module
        for name, module in model.base_model.named_modules()
        if (isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D")
        and module is not model.get_output_embeddings()
        and not spared.intersection(name.split("."))
    ]


def _quantize(layer: Any, quantization: Quantization) -> None:
    shape = layer.weight.shape if isinstance(layer, nn.Linear) else layer.weight.shape[::-1]
    count, new = layer.weight.numel(), partial(layer.weight.new_empty, dtype=torch.uint8)
    blocks = -(-count // WEIGHT_BLOCK)
    if quantization.bits == 8:
        scales = [4 * shape[0]]
    else:
        scales = [blocks, 4 * -(-blocks // SCALE_BLOCK)] if quantization.double else [4 * blocks]
    layer.weight = nn.Parameter(new(count * quantization.bits // 8), requires_grad=False)
    for number, size in enumerate(scales):
        layer.register_buffer(f"scales{number}", new(size))

    def forward(hidden: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor
        if quantization.bits == 8:
            output = _Product8.apply(hidden, shape)
        else:
            narrow = hidden.to(DTYPES[quantization.compute])
            output = _Product4.apply(narrow, shape, quantization.double).to(hidden.dtype)
        return output

    layer.forward = forward


def _dequantized(like: torch.Tensor, shape: torch.Size, double: bool) -> torch.Tensor:
    scales = like.new_empty(shape.numel() // WEIGHT_BLOCK if double else 0, dtype=torch.float32)
    weight = like.new_empty(shape)
    del scales
    return weight


class _Product4(torch.autograd.Function):
    """bitsandbytes' MatMul4Bit: the weight is unpacked for each pass, and nothing is saved."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, shape: torch.Size, double: bool) -> torch.Tensor:
        ctx.weight = shape, double
        return nn.functional.linear(hidden, _dequantized(hidden, shape, double))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradient @ _dequantized(gradient, *ctx.weight), None, None


class _Product8(torch.autograd.Function):
    """bitsandbytes' MatMul8bitLt: an int32 product of int8 inputs. It holds on to its input."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        # Not through save_for_backward, so checkpointing does not free it either.
        ctx.shape, ctx.held = shape, hidden.detach()
        codes = hidden.half().to(torch.int8)
        product = codes.new_empty((*hidden.shape[:-1], shape[0]), dtype=torch.int32)
        return product.half().to(hidden.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient @ gradient.new_empty(ctx.shape), None

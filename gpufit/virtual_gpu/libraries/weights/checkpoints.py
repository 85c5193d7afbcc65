"""What the checkpoint of a Transformers model holds, worked out from its config."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from typing import Any

import torch

from gpufit.virtual_gpu.libraries.weights import ties

Weights = dict[str, torch.Tensor]

# bitsandbytes' block sizes on CUDA: for the weights, and for their scales in double quantization
_BLOCK, _NESTED_BLOCK = 64, 256


def of_transformer(cls: Any, config: Any, args: tuple[Any, ...], options: Any) -> Weights:
    """Meta tensors, but for the few whose values the loader needs."""
    dtype = vars(config).get("dtype") or vars(config).get("torch_dtype")
    dtype = dtype if isinstance(dtype, torch.dtype) else getattr(torch, str(dtype), torch.float32)
    config._attn_implementation = "eager"  # any other may check for a GPU and a dtype
    with torch.device("meta"):
        model = cls(config, *args, **options).to(dtype)
        if getattr(config, "quantization_config", None):
            _quantize(model, dtype)
    weights = _untied(model)
    for name, layer in model.named_modules():
        weights |= {f"{name}.{key}": one for key, one in _quantized_layer(layer, dtype).items()}
    return _as_stored(model, weights)


def _untied(model: torch.nn.Module) -> Weights:
    """A weight that has several names is stored under its first."""
    saved = model.state_dict()
    named = [*model.named_parameters(), *model.named_buffers()]
    names = [name for name, _ in named] + ties.separate_head(model)
    return {name: saved[name] for name in names if name in saved}


def _quantize(model: Any, dtype: torch.dtype) -> None:
    from transformers.quantizers.auto import AutoHfQuantizer

    # Where the method is unknown or its library is missing, the loader says so.
    with suppress(ImportError, ValueError):
        stored = model.config.quantization_config
        quantizer = AutoHfQuantizer.from_config(stored, pre_quantized=True)
        quantizer.preprocess_model(model=model, dtype=dtype, device_map=None)


def _quantized_layer(layer: Any, dtype: torch.dtype) -> Weights:
    """bitsandbytes' layers have these entries only once they hold a quantized weight."""
    kind = type(layer).__name__
    if kind == "Linear8bitLt":
        return {
            "weight": _meta(torch.int8, layer.out_features, layer.in_features),
            "SCB": _meta(torch.float32, layer.out_features),
            "weight_format": _meta(torch.uint8),
        }
    if kind != "Linear4bit":
        return {}
    weight, shape = layer.weight, (layer.out_features, layer.in_features)
    blocks = math.ceil(math.prod(shape) / _BLOCK)
    state = {"quant_type": weight.quant_type, "blocksize": _BLOCK, "shape": shape}
    state["dtype"] = str(dtype).removeprefix("torch.")
    packed = math.ceil(math.prod(shape) / 2 / weight.quant_storage.itemsize)
    entries = {
        "weight": _meta(weight.quant_storage, packed, 1),
        "weight.absmax": _meta(torch.float32, blocks),
        "weight.quant_map": _meta(torch.float32, 16),
    }
    if weight.compress_statistics:
        state |= {
            "nested_blocksize": _NESTED_BLOCK,
            "nested_dtype": "float32",
            "nested_offset": 0.0,
        }
        entries |= {
            "weight.absmax": _meta(torch.uint8, blocks),
            "weight.nested_absmax": _meta(torch.float32, math.ceil(blocks / _NESTED_BLOCK)),
            "weight.nested_quant_map": _meta(torch.float32, 256),
        }
    text = torch.frombuffer(bytearray(json.dumps(state).encode()), dtype=torch.uint8)
    return entries | {f"weight.quant_state.bitsandbytes__{weight.quant_type}": text}


def _as_stored(model: Any, weights: Weights) -> Weights:
    """Experts are stored one by one, and to join them takes memory on the GPU."""
    try:
        from transformers.core_model_loading import revert_weight_conversion
    except ImportError:  # before version 5, a model has the layout of its checkpoint
        return weights
    return dict(revert_weight_conversion(model, weights))


def _meta(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")

"""LoRA through peft, over a base that may be stored as bitsandbytes would store it."""

from __future__ import annotations

from typing import Any

from gpufit.core.errors import EstimateError
from gpufit.core.run import Lora, Run
from gpufit.worker import litgpt
from gpufit.worker.quantized import quantizable, quantize
from gpufit.worker.tensors import DTYPES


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
    bases = quantizable(model, every_linear=run.litgpt)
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
    if run.litgpt:
        litgpt.share_dropout(model)
    if run.quantization:
        for layer in bases:
            quantize(layer, run.quantization)
        if run.quantization.copies_embedding:
            litgpt.copy_embedding(model)

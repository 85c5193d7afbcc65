"""Weights that a framework keeps in fp32 although it loads the model in 16 bits."""

from __future__ import annotations

from typing import Any

from gpufit.core.run import Run
from gpufit.core.workload import Workload


def upcast_weights(workload: Workload, run: Run) -> Workload:
    model: Any = workload.model
    if run.lora and run.quantization and run.quantization.upcasts:
        model.float()
    if run.fp32_embeddings:
        norms = [module for name, module in model.named_modules() if "norm" in name]
        for module in [model.get_input_embeddings(), model.get_output_embeddings(), *norms]:
            if module is not None:
                module.float()
    return workload

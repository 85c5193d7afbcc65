"""The models that torchtune's builders make. A checkpoint only fills one with weights."""

from __future__ import annotations

import re
from typing import NamedTuple


class Builder(NamedTuple):
    name: str
    layers: int
    width: int
    hub_id: str  # a model of the same dimensions

    def is_named_by(self, model: str) -> bool:
        """Returns whether a model's name has this family and size, as Llama-3.2-1B-Instruct may."""
        return _letters_and_digits(self.name) in _letters_and_digits(model)


# From models/*/_model_builders.py, in 0.6.1 and on the main branch.
_TABLE = """
code_llama2_7b   32  4096  codellama/CodeLlama-7b-hf
code_llama2_13b  40  5120  codellama/CodeLlama-13b-hf
code_llama2_70b  80  8192  codellama/CodeLlama-70b-hf
gemma_2b         18  2048  google/gemma-2b
gemma_7b         28  3072  google/gemma-7b
gemma2_2b        26  2304  google/gemma-2-2b
gemma2_9b        42  3584  google/gemma-2-9b
gemma2_27b       46  4608  google/gemma-2-27b
llama2_7b        32  4096  meta-llama/Llama-2-7b-hf
llama2_13b       40  5120  meta-llama/Llama-2-13b-hf
llama2_70b       80  8192  meta-llama/Llama-2-70b-hf
llama3_8b        32  4096  meta-llama/Meta-Llama-3-8B-Instruct
llama3_70b       80  8192  meta-llama/Meta-Llama-3-70B-Instruct
llama3_1_8b      32  4096  meta-llama/Llama-3.1-8B-Instruct
llama3_1_70b     80  8192  meta-llama/Llama-3.1-70B-Instruct
llama3_1_405b   126 16384  meta-llama/Llama-3.1-405B-Instruct
llama3_2_1b      16  2048  meta-llama/Llama-3.2-1B-Instruct
llama3_2_3b      28  3072  meta-llama/Llama-3.2-3B-Instruct
llama3_3_70b     80  8192  meta-llama/Llama-3.3-70B-Instruct
mistral_7b       32  4096  mistralai/Mistral-7B-v0.1
phi3_mini        32  3072  microsoft/Phi-3-mini-4k-instruct
phi4_14b         40  5120  microsoft/phi-4
qwen2_0_5b       24   896  Qwen/Qwen2-0.5B-Instruct
qwen2_1_5b       28  1536  Qwen/Qwen2-1.5B-Instruct
qwen2_7b         28  3584  Qwen/Qwen2-7B-Instruct
qwen2_5_0_5b     24   896  Qwen/Qwen2.5-0.5B-Instruct
qwen2_5_1_5b     28  1536  Qwen/Qwen2.5-1.5B-Instruct
qwen2_5_3b       36  2048  Qwen/Qwen2.5-3B-Instruct
qwen2_5_7b       28  3584  Qwen/Qwen2.5-7B-Instruct
qwen2_5_14b      48  5120  Qwen/Qwen2.5-14B-Instruct
qwen2_5_32b      64  5120  Qwen/Qwen2.5-32B-Instruct
qwen2_5_72b      80  8192  Qwen/Qwen2.5-72B-Instruct
qwen3_0_6b       28  1024  Qwen/Qwen3-0.6B
qwen3_1_7b       28  2048  Qwen/Qwen3-1.7B
qwen3_4b         36  2560  Qwen/Qwen3-4B
qwen3_8b         36  4096  Qwen/Qwen3-8B
qwen3_14b        40  5120  Qwen/Qwen3-14B
qwen3_32b        64  5120  Qwen/Qwen3-32B
smollm2_135m     30   576  HuggingFaceTB/SmolLM2-135M
smollm2_360m     32   960  HuggingFaceTB/SmolLM2-360M
smollm2_1_7b     24  2048  HuggingFaceTB/SmolLM2-1.7B
"""
BUILDERS = {
    name: Builder(name, int(layers), int(width), hub_id)
    for name, layers, width, hub_id in map(str.split, _TABLE.strip().splitlines())
}


def find_builder(component: str) -> Builder | None:
    """Returns what a `_component_` makes, with or without adapters, if it is torchtune's own."""
    found = re.fullmatch(
        r"torchtune\.models\.[\w.]+\.(?:q?lora_)?(\w+?)(_base|_instruct)?", component
    )
    return BUILDERS.get(found[1]) if found else None


def _letters_and_digits(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())

"""The models whose loss Liger fuses. Each framework has its own list, and skips any other model."""

from __future__ import annotations

from gpufit.config.config import Config

# Liger 0.8.7, transformers/monkey_patch.py. It patches Granite and Pixtral too, but not their loss.
_BY_LIGER = """deepseek_v2 deepseek_v3 deepseek_v4 exaone4 falcon_h1 gemma gemma2 gemma3 gemma3_text
gemma4 gemma4_text glm4 glm4v glm4v_moe gpt_oss hunyuan_v1_dense hunyuan_v1_moe internvl llama
llama4 llama4_text llava ministral mistral mixtral mllama muse_glimmer nemotron olmo2 olmo3
paligemma phi3 qwen2 qwen2_5_vl qwen2_vl qwen3 qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text
qwen3_moe qwen3_next qwen3_vl qwen3_vl_moe smollm3 smolvlm""".split()
# LLaMA-Factory 0.9.5, model/model_utils/liger_kernel.py. For `glm` it patches another class.
_BY_LLAMAFACTORY = """gemma gemma2 gemma3 gemma3_text glm4 glm4v gpt_oss llama llava mistral mixtral
mllama olmo2 paligemma phi3 qwen2 qwen2_5_vl qwen2_vl qwen3 qwen3_5 qwen3_moe qwen3_next""".split()
# axolotl 0.21, integrations/liger/plugin.py, patches any class named ...ForCausalLM but these.
_NOT_BY_AXOLOTL = """cohere_compass gemma4_unified gemma4_unified_text granite granitemoe ministral3
mistral3""".split()


def _is_fused(config: Config, patched: list[str]) -> bool:
    """To smooth the labels, the Trainer keeps them from the model, which then makes the logits."""
    is_patched = config.card is not None and config.card.architecture in patched
    return is_patched and not config.is_on("label_smoothing_factor")


def fused_by_trainer(config: Config) -> bool:
    return _is_fused(config, _BY_LIGER)


def fused_by_llamafactory(config: Config) -> bool:
    return _is_fused(config, _BY_LLAMAFACTORY)


def fused_by_axolotl(config: Config) -> bool:
    if config.card is None or config.card.architecture in _NOT_BY_AXOLOTL:
        return False
    return fused_by_trainer(config) or "ForCausalLM" in str(config.card.values.get("architectures"))

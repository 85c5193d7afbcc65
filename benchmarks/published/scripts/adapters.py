"""LoRA or QLoRA in a plain loop over one random batch."""

import argparse

import peft
import torch
import transformers
from transformers.integrations.sdpa_attention import repeat_kv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--batch", type=int, required=True)
parser.add_argument("--length", type=int, required=True)
parser.add_argument("--rank", type=int, required=True)
parser.add_argument("--targets", nargs="+", required=True)
parser.add_argument("--dtype", choices=["float16", "bfloat16"], required=True)
parser.add_argument("--attention", choices=["eager", "sdpa", "expanded"], required=True)
parser.add_argument("--quantization", choices=["bnb-nf4", "bnb-nf4-dq"])
parser.add_argument("--paged-8bit", action="store_true", help="in place of torch's AdamW")
parser.add_argument("--autocast", action="store_true")
parser.add_argument("--no-cache", action="store_true")
parser.add_argument("--mask", action="store_true", help="pass an attention mask of ones")
parser.add_argument("--keep-outputs", action="store_true", help="until the next forward pass ends")
options = parser.parse_args()
dtype = getattr(torch, options.dtype)


def expanded_attention(module, query, key, value, *_, **__):
    """SDPA with keys and values for every head, so that the memory-efficient kernel takes them."""
    groups = query.shape[1] // key.shape[1]
    key, value = repeat_kv(key, groups), repeat_kv(value, groups)
    output = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    return output.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register("expanded", expanded_attention)
loading = {"dtype": dtype, "device_map": {"": 0}, "attn_implementation": options.attention}
if options.quantization:
    loading["quantization_config"] = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=dtype,
        bnb_4bit_use_double_quant=options.quantization.endswith("-dq"),
    )
model = transformers.AutoModelForCausalLM.from_pretrained(options.model, **loading)
model.config.use_cache = not options.no_cache
if options.quantization:
    model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
model.gradient_checkpointing_enable({"use_reentrant": False})
model.enable_input_require_grads()
adapters = peft.LoraConfig(r=options.rank, target_modules=options.targets, task_type="CAUSAL_LM")
model = peft.get_peft_model(model, adapters).train()

trained = [weight for weight in model.parameters() if weight.requires_grad]
if options.paged_8bit:
    import bitsandbytes

    optimizer = bitsandbytes.optim.PagedAdamW8bit(trained)
else:
    optimizer = torch.optim.AdamW(trained)

ids = torch.randint(model.config.vocab_size, (options.batch, options.length), device="cuda")
mask = torch.ones_like(ids) if options.mask else None
for _ in range(100):
    with torch.autocast("cuda", dtype, enabled=options.autocast):
        outputs = model(input_ids=ids, attention_mask=mask, labels=ids)
    outputs.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if not options.keep_outputs:
        del outputs

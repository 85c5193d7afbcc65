"""Transformers has no launcher, so this stands for a user's script: python train_causal.py FILE"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import transformers


@dataclass
class ScriptArguments:
    model_name_or_path: str
    train_file: str
    block_size: int
    dtype: str = "auto"
    attn_implementation: str | None = None
    use_lora: bool = False
    lora_r: int = 16
    lora_dropout: float = 0.05
    load_in_4bit: bool = False
    bnb_4bit_compute_dtype: str = "float32"


parser = transformers.HfArgumentParser([ScriptArguments, transformers.TrainingArguments])
script, training = parser.parse_yaml_file(sys.argv[1])

loading = {"dtype": script.dtype, "attn_implementation": script.attn_implementation}
if script.load_in_4bit:
    loading["quantization_config"] = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=script.bnb_4bit_compute_dtype,
    )
model = transformers.AutoModelForCausalLM.from_pretrained(script.model_name_or_path, **loading)
if script.use_lora:
    import peft

    if script.load_in_4bit:
        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    adapters = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=script.lora_r,
        lora_dropout=script.lora_dropout,
        target_modules="all-linear",
    )
    model = peft.get_peft_model(model, adapters)

tokenizer = transformers.AutoTokenizer.from_pretrained(script.model_name_or_path)
texts = [json.loads(line)["text"] for line in Path(script.train_file).read_text().splitlines()]
samples = [tokenizer(text, truncation=True, max_length=script.block_size) for text in texts]
collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
transformers.Trainer(model, training, collator, samples, samples).train()

"""The length that is traced is the widest batch that TRL's own SFTTrainer makes."""

import pytest

from tests.configs import describe

TOOLS = '[{"type": "function", "function": {"name": "boil", "description": "café"}}]'


def turns(say, count, words):
    roles = ("user", "assistant")
    return [{"role": roles[turn % 2], "content": say(words)} for turn in range(count)]


FORMATS = {
    "text": lambda say, n: {"text": say(9 * n)},
    "completion": lambda say, n: {"prompt": say(7 * n), "completion": say(3 * n)},
    "messages": lambda say, n: {"messages": turns(say, 2 * n, 4), "tools": TOOLS},
    "answer": lambda say, n: {"prompt": turns(say, 1, n), "completion": turns(say, 2, n)[1:]},
    "tokenized": lambda say, n: {"input_ids": [5] * 11 * n},
}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in FORMATS),
        ("text", {"pad_to_multiple_of": 32}),
        ("text", {"max_length": 20}),
        ("messages", {"assistant_only_loss": True}),
    ],
)
def test_the_length_is_that_of_the_widest_batch(model, load, jsonl, say, kind, options):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    rows = [FORMATS[kind](say, size) for size in (1, 5, 2)]
    jsonl(rows)
    arguments = {"max_length": 1024, "packing": False, "per_device_train_batch_size": 3, **options}
    trainer = trl.SFTTrainer(
        AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model)),
        trl.SFTConfig("out", use_cpu=True, bf16=False, report_to=[], **arguments),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(model),
    )
    batch = trainer.data_collator(list(trainer.train_dataset))
    setup = load({"model_name_or_path": "model", "dataset_name": "data", **arguments})
    assert describe(setup)[0].seq_len == batch["input_ids"].shape[1]

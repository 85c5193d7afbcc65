import json
import random
import shutil

import pytest

from gpufit.config.hints import Hints
from gpufit.dialects.load import load_setup, with_model
from tests.model_configs import MODELS

WORDS = (
    "the kettle arrived early and works well but café 日本語 lantern broke within 7 days".split()
)
TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nBe brief and kind.<|im_end|>\n"
    "{% endif %}{% if tools %}{{ tools | tojson }}{% endif %}{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{% generation %}{{ message.content }}<|im_end|>\n"
    "{% endgeneration %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.fixture
def say():
    """Makes up a text of so many words."""
    chance = random.Random(0)
    return lambda count: " ".join(chance.choices(WORDS, k=count))


@pytest.fixture(scope="session")
def _model_folder(tmp_path_factory):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    special = ["<s>", "<|im_start|>", "<|im_end|>"]
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=special, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([*WORDS, " ".join(WORDS * 2)], trainer)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    tokenizer.enable_truncation(16)  # as many published files have it
    folder = tmp_path_factory.mktemp("model")
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE}
    settings |= {"bos_token": "<s>", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps(MODELS["tiny/llama"]))
    return folder


@pytest.fixture
def model(folder, _model_folder):
    """The folder `model`, with a config.json and a real tokenizer of one token a word."""
    return shutil.copytree(_model_folder, folder / "model")


@pytest.fixture
def jsonl(write):
    def jsonl(rows, name="data/train.jsonl"):
        return write("".join(f"{json.dumps(row)}\n" for row in rows), name)

    return jsonl


@pytest.fixture
def load(write):
    """Returns a config's Setup with its model and its lengths, as `optimize` has it."""

    def load(content, name=None, progress=None, **values):
        setup = load_setup(write(content, name), Hints.parse(values, None), Hints())
        return with_model(setup, None, progress, may_cut=True)

    return load

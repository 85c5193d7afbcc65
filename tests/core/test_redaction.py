import json
import random
import string

import pytest
import yaml

from gpufit.core.redaction import redacted, secrets_in

KEY = "0123456789abcdef" * 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("batch: 8  # api_key: x1", "batch: 8  # api_key: [hidden]"),
        ("{bs: 8, password: 'a b', lr: 1}", "{bs: 8, password: [hidden], lr: 1}"),
        ('"env": ["WANDB_API_KEY=x1", "A=b"]', '"env": ["WANDB_API_KEY=[hidden]", "A=b"]'),
        ("train --hub_token x1 --lr 1", "train --hub_token [hidden] --lr 1"),
        ("postgres://me:pw@db/runs", "postgres://[hidden]@db/runs"),
        ("Authorization: Bearer abcdef.ghijkl", "Authorization: [hidden] [hidden]"),
        ("# wandb: {project: a, key: x1}", "# wandb: {project: a, key: [hidden]}"),
        ('wandb.key is "x1"; expected', "wandb.key is [hidden]; expected"),
        ('["--hub_token", "x1", "--lr"]', '["--hub_token", [hidden], "--lr"]'),
        ("password: 1234", "password: [hidden]"),
        ("https://host/m?sig=x1&v=2", "https://host/m?sig=[hidden]&v=2"),
        (f"# mine is {KEY}", "# mine is [hidden]"),
        ("# use sk-proj-abcdefghijklmnop1", "# use [hidden]"),
    ],
)
def test_what_is_named_or_shaped_like_a_secret_is_hidden(text, expected):
    assert redacted(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens: 4096",
        "max_token: 4096",
        'pad_token: "<|endoftext|>"',
        "use_auth_token: true",
        "tokenizer: gpt2",
        f"snapshots/{KEY}/config.json",
        f'"model_revision": "{KEY}"',
        f"org/model@{KEY}",
        "Llama3InstructTunedOnSupportTickets was not found",
        "runs: xlmrobertalargefinetunedconll03english, SDXL10DreamBoothLoRAMyDogRank16Steps800",
        "# Basic configuration",
        "TRANSFORMER_CONFIG.GRADIENT_ACCUMULATION_STEPS",
        "--key micro_batch=task-specific-classification.size",
    ],
)
def test_ordinary_settings_are_not(text):
    assert redacted(text) == text


@pytest.mark.parametrize("secret", ["zq", "zq is two words", "zq's é/\\", 7391])
@pytest.mark.parametrize(
    "layout",
    [
        "wandb: {project: demo, key: X}",
        "a: {b: [{OpenAI: {options: {key: X}}}]}",
        "loggers: [{_target_: loggers.WandBLogger, key: X}]",
        "storage_options: {key: X, secret: X}",
        "api: {keys: [X, X]}",
        "comet.key: X",
        "env: [{name: DB_PASSWORD, value: X}]",
        "db: {dbPassword: X, hfToken2: X}",
    ],
)
def test_a_secret_is_hidden_at_any_depth(layout, secret):
    data = yaml.safe_load("{" + layout.replace("X", json.dumps(secret)) + ", batch: 8}")
    for text in (json.dumps(data), yaml.safe_dump(data, allow_unicode=True)):
        shown = redacted(text, secrets_in(data))
        assert not any(part in shown for part in ("zq", "words", "7391"))
        assert shown.count("[hidden]") == layout.count("X")


@pytest.mark.parametrize(
    "setting",
    [
        'image_token: "<image>"',
        'video_token: "<|video_pad|>"',
        'think_token: "<think>"',
        'tokenizer: {token: "[CLS]"}',
        "placeholder_token: my-own-concept",
        "additional_special_tokens: [first-marker, <b>]",
        "max_tokens: 200000",
        "use_auth_token: true",
        "token: 'False'",
        "hub_token: ${oc.env:HF_TOKEN}",
        "early_stopping: {key: validation_loss}",
        "wandb: {project: support-tickets}",
        "second_pass: beam_search",
    ],
)
def test_an_ordinary_value_is_not_a_secret(setting):
    data = yaml.safe_load(setting)
    assert list(secrets_in(data)) == []
    for text in (setting, json.dumps(data)):
        assert redacted(text) == text


def test_a_random_word_is_almost_always_hidden():
    chance = random.Random(0)
    words = [
        "".join(chance.choices(string.ascii_letters + string.digits, k=40)) for _ in range(500)
    ]
    assert sum(redacted(word) == word for word in words) <= 5

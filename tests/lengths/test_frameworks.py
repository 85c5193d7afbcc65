"""Each framework's way to name its data, and what its templates add."""

import pytest

import gpufit
from tests.configs import describe, lower

TRAINER = {"model_name_or_path": "model", "per_device_train_batch_size": 2}
TRL = {**TRAINER, "dataset_text_field": "text", "max_length": 4096}
FACTORY = {**TRAINER, "do_train": True, "template": "qwen", "dataset": "a", "cutoff_len": 4096}
AXOLOTL = {"base_model": "model", "micro_batch_size": 2, "sequence_len": 4096}
TUNE = {
    "model": {"_component_": "my.builder"},
    "checkpointer": {"checkpoint_dir": "model"},
    "tokenizer": {"_component_": "torchtune.models.qwen2.qwen2_tokenizer", "max_seq_len": 4096},
    "batch_size": 2,
}
LIT = {"checkpoint_dir": "model", "train": {"micro_batch_size": 2, "max_seq_length": 4096}}
MLM = {**TRAINER, "model_name_or_path": "tiny/bert", "tokenizer_name": "model"}
MLM |= {"max_seq_length": 512, "train_file": "data/text.jsonl"}
SHAREGPT = {"message_property_mappings": {"role": "from", "content": "value"}}


def files(*names):
    return {"datasets": [{"path": "json", "data_files": f"data/{name}"} for name in names]}


def axolotl(name, kind, **more):
    return {**AXOLOTL, "datasets": [{"path": f"data/{name}.jsonl", "type": kind, **more}]}


def tune(name, builder, **more):
    dataset = {"_component_": f"torchtune.datasets.{builder}_dataset", "source": "json"}
    return {**TUNE, "dataset": {**dataset, "data_files": f"data/{name}.jsonl", **more}}


@pytest.fixture(autouse=True)
def _data(model, jsonl, write, say):
    """The longest sample of each file has 200 words."""
    user, answer = {"role": "user", "content": say(150)}, {"role": "assistant", "content": say(50)}
    shared = [{"from": "human", "value": say(150)}, {"from": "gpt", "value": say(50)}]
    jsonl([{"text": say(count)} for count in (8, 8, 8, 200)], "data/text.jsonl")
    jsonl([{"text": say(8)}], "data/short.jsonl")
    jsonl([{"instruction": say(100), "input": say(50), "output": say(50)}], "data/alpaca.jsonl")
    jsonl([{"messages": [user, answer], "conversations": shared}], "data/chat.jsonl")
    jsonl([{"q": say(150), "good": say(5), "bad": say(50)}], "data/pairs.jsonl")
    pairs = {"ranking": True, "columns": {"prompt": "q", "chosen": "good", "rejected": "bad"}}
    info = {
        "a": {"file_name": "alpaca.jsonl"},
        "chat": {"file_name": "chat.jsonl", "formatting": "sharegpt"},
        "pairs": {"file_name": "pairs.jsonl", **pairs},
        "pictures": {"file_name": "alpaca.jsonl", "columns": {"images": "pictures"}},
        "hub": {"hf_hub_url": "some/dataset"},
    }
    write(info, "data/dataset_info.json")


@pytest.mark.parametrize(
    ("content", "most"),
    [
        ({**TRL, **files("short.jsonl", "te*.jsonl")}, 202),
        ({**TRL, "datasets": [{"path": "data", "data_files": {"test": ["text.jsonl"]}}]}, 202),
        ({**MLM, "line_by_line": True}, 204),
        (
            {**MLM, "line_by_line": True}
            | {"train_file": "data/short.jsonl", "validation_file": "data/text.jsonl"},
            204,
        ),
        (FACTORY, 340),
        ({**FACTORY, "dataset": "chat", "template": "phi"}, 410),
        ({**FACTORY, "dataset": "pairs", "stage": "dpo"}, 320),
        (axolotl("alpaca", "alpaca"), 400),
        (axolotl("text", "completion"), 210),
        (axolotl("chat", "chat_template"), 260),
        (axolotl("chat", "chat_template", chat_template="chatml"), 320),
        (
            axolotl("chat", "chat_template", field_messages="conversations", **SHAREGPT)
            | {"chat_template": "jinja", "chat_template_jinja": "{{ messages[0].content }} " * 2},
            302,
        ),
        (tune("text", "text_completion"), 210),
        (tune("chat", "chat", conversation_column="messages"), 320),
        (tune("pairs", "instruct", column_map={"input": "q", "output": "bad"}), 320),
        ({**LIT, "data": {"init_args": {"json_path": "data/alpaca.jsonl"}}}, 400),
    ],
)
def test_the_length_covers_the_longest_sample_and_little_more(load, content, most):
    setup = load(content)
    assert 200 < setup.config.lengths.longest <= most
    assert setup.config.lengths.longest <= describe(setup)[0].seq_len < most + 64


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ({**TRL, "datasets": [*files("text.jsonl")["datasets"], {"path": "a/b"}]}, "a/b is not"),
        ({**TRL, **files("alpaca.jsonl")}, "must build the text itself"),
        ({**TRL, **files("text.jsonl"), "system_prompt": "Be brief."}, "system_prompt"),
        ({**TRL, **files("text.jsonl"), "packing": True}, "packing"),
        ({**TRL, **files("${name}.jsonl")}, "lengths are unknown"),
        ({**TRL, **files("chat.jsonl"), "model_name_or_path": "tiny/llama"}, "chat template"),
        ({**TRAINER, "max_length": 4096, "train_file": "data/text.jsonl"}, "its own way"),
        ({**FACTORY, "eval_dataset": "hub"}, "hub is not a local file"),
        ({**FACTORY, "template": "mine"}, "template mine"),
        ({**FACTORY, "dataset": "pictures"}, "images"),
        ({**FACTORY, "dataset": "missing"}, "does not list"),
        (axolotl("alpaca", {"format": "{instruction}"}), "dataset types"),
        (tune("text", "text_completion", sample_by="document"), "sample_by"),
    ],
)
def test_the_cap_stays_where_the_text_is_not_known_and_a_note_says_why(load, content, reason):
    run, notes = describe(load(content))
    assert (run.seq_len, reason in " ".join(notes.assumptions + notes.warnings)) == (4096, True)


def test_a_chat_template_cannot_reach_python(load, write):
    write("{{ messages.__class__.__mro__[1].__subclasses__() }}", "model/chat_template.jinja")
    assert "template fails" in str(load({**TRL, **files("chat.jsonl")}).config.lengths_error)


def test_the_users_word_saves_reading_the_data(load):
    setup = load({**TRL, **files("text.jsonl")}, seq_len=300)
    assert (setup.config.lengths, setup.settings.length) == (None, 300)


@pytest.mark.parametrize(
    ("more", "loss"),
    [
        ({}, "25.0% of the samples are cut and 31.9% of the tokens are lost (by all 4 rows)"),
        ({"packing": True}, "25.0% of the samples are cut and 31.9% of the tokens"),
        ({"max_length": 170}, "25.0% of the samples are cut and 21.0% of the tokens"),
    ],
)
def test_a_cut_says_what_it_loses(load, more, loss):
    step = lower(load({**TRL, **files("text.jsonl"), **more}), "seq-len", 128)
    assert loss in step.warnings[-1]


def test_a_sample_that_axolotl_drops_loses_all_of_its_tokens(load):
    step = lower(load(axolotl("alpaca", "alpaca")), "seq-len", 128)
    assert "100.0% of the samples are dropped and 100.0% of the tokens" in step.warnings[-1]


def test_a_plan_leaves_a_generous_cap_alone(write, tracer):
    config = write({**TRL, **files("text.jsonl"), "max_length": 2**20})
    result = gpufit.optimize(config, gpu="4060")
    assert (result.verdict, result.changes) == ("fits", [])
    assert "the longest has 202 tokens" in " ".join(result.assumptions)


@pytest.mark.parametrize(
    ("program", "length"),
    [("trl sft", 202), ("python -m trl.scripts.sft", 202), ("python my.py", 4096)],
)
def test_only_the_frameworks_own_script_is_known_to_add_no_text(load, program, length):
    flags = "--model_name_or_path model --dataset_name data/text.jsonl --dataset_text_field text"
    script = f"{program} {flags} --per_device_train_batch_size 2 --max_length 4096\n"
    assert load(script, "run.sh").settings.length == length

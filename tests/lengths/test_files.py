"""Data files in each format, as people save them, and the ones that cannot be read."""

import csv
import gzip
import io
import json
import tracemalloc

import pytest

from gpufit.lengths import rows as reading
from gpufit.lengths import tally
from gpufit.lengths.tokenizer import most_tokens
from tests.configs import describe

SFT = {"model_name_or_path": "model", "dataset_text_field": "text", "max_length": 4096}
SFT |= {"per_device_train_batch_size": 2, "dataset_name": "data"}
ROWS = [{"id": 1, "text": "the kettle"}, {"id": 2, "text": 'the "café"; broke,\tearly 日本語'}]
LINES = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in ROWS)


def table(delimiter):
    writer = csv.DictWriter(file := io.StringIO(), ["id", "text"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(ROWS)
    return file.getvalue()


def found(setup):
    lengths = setup.config.lengths
    return lengths.rows, lengths.longest


@pytest.fixture
def expected(model, load, jsonl):
    path = jsonl(ROWS)
    result = found(load(SFT))
    path.unlink()
    return result


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("a.jsonl", f"\ufeff\n{LINES}\n".replace("\n", "\r\n").encode()),
        ("a.json", LINES.rstrip().encode()),
        ("a.json", json.dumps(ROWS, indent="\t").encode()),
        ("a.JSONL.gz", gzip.compress(LINES.encode())),
        ("a.csv", table(",").encode("utf-8-sig")),
        ("a.csv", f"\r\n{table(';')};\r\n\r\n".encode()),
        ("a.tsv", table("\t").encode()),
        ("deep/a.txt", "\r\n\r\n".join(row["text"] for row in ROWS).encode("utf-8-sig")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_way_to_save_the_rows_gives_the_same_lengths(expected, load, write, name, raw):
    write("", f"data/{name}").write_bytes(raw)
    write("# About", "data/README.md")
    assert found(load(SFT)) == expected


def test_parquet_and_arrow_give_the_same_lengths(expected, load, folder):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = pa.Table.from_pylist(ROWS)
    pq.write_table(rows, folder / "data/a.parquet")
    with pa.ipc.new_stream(str(folder / "data/b.arrow"), rows.schema) as stream:
        stream.write_table(rows)
    assert found(load(SFT)) == (4, expected[1])


@pytest.mark.parametrize(
    ("name", "raw", "reason"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "is not JSON"),
        ("a.jsonl", b'{"text": "a"}\n{"question": "b"}', "row 2"),
        ("a.jsonl", b'{"text": "a", "images": ["cat.png"]}', "images"),
        ("a.jsonl", b'{"text": 7}', "neither a text"),
        ("a.jsonl", b'{"text": "\\ud800"}', "malformed"),
        ("a.json", b'{"a":' * 100_000, "cannot be read"),
        ("a.jsonl", b"", "no samples"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())[:-9], "cannot be read"),
        ("a.csv", b"text\ncaf\xe9\n", "not UTF-8"),
        ("a.csv", b"id,text\n1,one, two\n", "more fields"),
        ("a.parquet", b"PAR1", "a.parquet"),
        ("load.py", b"print()", "is not a JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_keeps_the_cap(model, load, write, name, raw, reason):
    write("", f"data/{name}").write_bytes(raw)
    run, notes = describe(load(SFT))
    assert (run.seq_len, reason in " ".join(notes.warnings)) == (4096, True)


def test_a_large_array_is_read_in_bounded_memory(write, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK", 4096)
    path = write(json.dumps([{"text": "[x], " * 200}] * 4000), "big.json")
    tracemalloc.start()
    count = sum(1 for _ in reading.read_rows(path, "json"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < path.stat().st_size / 20) == (4000, True)


def test_the_longest_row_is_found_outside_the_sample(model, load, jsonl, say, monkeypatch):
    monkeypatch.setattr(tally, "SAMPLE_BYTES", 5000)
    jsonl([{"text": say(300 if row == 1234 else 5)} for row in range(2000)])
    lengths = load(SFT).config.lengths
    assert (lengths.longest, lengths.method) == (302, "tokens")
    assert "a random sample of" in lengths.loss(4096, 128, "cut")


def test_rows_that_there_is_no_time_to_tokenize_count_by_their_bytes(
    model, load, jsonl, say, monkeypatch
):
    monkeypatch.setattr(tally, "SAMPLE_BYTES", 0)
    monkeypatch.setattr(tally, "MOST_TOKENIZED", 0)
    jsonl([{"text": "the"}, {"text": "the kettle"}])
    assert "None has over 13 tokens, which is an upper bound" in load(SFT).config.lengths.summary()


def test_without_a_tokenizer_bytes_bound_the_length(load, jsonl):
    jsonl([{"text": "é" * 30}])
    run, notes = describe(load({**SFT, "model_name_or_path": "tiny/llama"}))
    assert (run.seq_len, "from UTF-8 bytes" in " ".join(notes.assumptions)) == (64, True)
    assert most_tokens("\N{ARABIC LIGATURE SALLALLAHOU ALAYHE WASALLAM}") > 30  # once normalized


def test_a_tokenizer_is_found_in_the_cache_of_the_hub(model, load, jsonl, say, monkeypatch, folder):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder))
    (folder / "models--tiny--llama/snapshots").mkdir(parents=True)
    (folder / "models--tiny--llama/refs").mkdir()
    (folder / "models--tiny--llama/refs/main").write_text("abc")
    model.rename(folder / "models--tiny--llama/snapshots/abc")
    jsonl([{"text": say(10)}])
    assert load({**SFT, "model_name_or_path": "tiny/llama"}).config.lengths.longest == 12


def test_data_is_read_with_progress_and_again_only_once_it_has_changed(model, load, jsonl, say):
    jsonl([{"text": say(10)}])
    shown = []
    assert [found(load(SFT, progress=shown.append)) for _ in range(2)] == [(1, 12)] * 2
    assert shown == ["Reading the lengths of the samples: 100%"]
    jsonl([{"text": say(50)}])
    assert found(load(SFT)) == (1, 52)


def test_a_path_may_start_from_a_folder_above_the_config(model, load, jsonl, say):
    jsonl([{"text": say(10)}], "project/data/a.jsonl")
    assert found(load(SFT, "project/recipes/sft.json")) == (1, 12)


def test_gpt2s_class_is_counted_with_and_without_the_files_own_splitting(model, load, jsonl, write):
    from tokenizers import Tokenizer, pre_tokenizers

    tokenizer = Tokenizer.from_file("model/tokenizer.json")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Whitespace(), tokenizer.pre_tokenizer]
    )
    tokenizer.save("model/tokenizer.json")
    jsonl([{"text": "the\n\n\nkettle"}])
    assert found(load(SFT)) == (1, 4)
    write({"tokenizer_class": "GPT2Tokenizer"}, "model/tokenizer_config.json")
    assert found(load(SFT)) == (1, 7)

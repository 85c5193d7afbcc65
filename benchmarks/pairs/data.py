"""Data sets of two batches. One batch is full, and the other has a short sample, so it is padded.

A dialect answers for the worse of those two kinds, and so the launcher must meet both.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

BATCH = 4
LENGTH = 1024


def write_data(folder: Path) -> None:
    """Write the same texts in each format: FORMAT/train.jsonl and FORMAT/test.jsonl."""
    texts = ["a" * 2 * LENGTH] * (2 * BATCH - 1) + ["a" * (LENGTH // 2)]
    texts = [f"{number}{text}" for number, text in enumerate(texts)]  # no two are the same
    samples = [_in_each_format(text, is_good=bool(n % 2)) for n, text in enumerate(texts)]
    for name in samples[0]:
        (folder / name).mkdir(parents=True)
        lines = "".join(json.dumps(sample[name]) + "\n" for sample in samples)
        for split in ("train", "test"):
            (folder / name / f"{split}.jsonl").write_text(lines)
    for split in ("train", "val"):
        (folder / "litgpt").mkdir(exist_ok=True)
        (folder / "litgpt" / f"{split}.json").write_text(json.dumps([s["alpaca"] for s in samples]))
    (folder / "dataset_info.json").write_text(json.dumps(_LLAMAFACTORY_INDEX))


def _in_each_format(text: str, is_good: bool) -> dict[str, dict[str, Any]]:
    return {
        "text": {"text": text},
        "alpaca": {"instruction": "Go.", "input": "", "output": text},
        "paired": {"prompt": "Go.", "chosen": text, "rejected": text.upper()},
        "chats": {"chosen": _chat(text), "rejected": _chat(text.upper())},
        "unpaired": {"prompt": "Go.", "completion": text, "label": is_good},
    }


def _chat(answer: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": "Go."}, {"role": "assistant", "content": answer}]


_LLAMAFACTORY_INDEX = {
    "alpaca": {"file_name": "alpaca/train.jsonl"},
    "paired": {
        "file_name": "paired/train.jsonl",
        "ranking": True,
        "columns": {"prompt": "prompt", "query": None, "chosen": "chosen", "rejected": "rejected"},
    },
    "unpaired": {
        "file_name": "unpaired/train.jsonl",
        "columns": {
            "prompt": "prompt",
            "query": None,
            "response": "completion",
            "kto_tag": "label",
        },
    },
}

"""Small data sets in the layouts that the repositories read. Each function fills one folder."""

import json
import re
import string
import struct
import zipfile
from pathlib import Path

from PIL import ImageFont

from .samples import Samples, write, write_json_lines

# The published dimensions of CompVis/stable-diffusion-v1-4, where they are not the defaults.
STABLE_DIFFUSION = {
    "model_index.json": {
        "_class_name": "StableDiffusionPipeline",
        "scheduler": ["diffusers", "PNDMScheduler"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
        "feature_extractor": [None, None],
        "safety_checker": [None, None],
        "requires_safety_checker": False,
    },
    "scheduler/scheduler_config.json": {
        "_class_name": "PNDMScheduler",
        "beta_schedule": "scaled_linear",
        "beta_start": 0.00085,
        "beta_end": 0.012,
        "skip_prk_steps": True,
        "steps_offset": 1,
        "clip_sample": False,
    },
    "text_encoder/config.json": {
        "architectures": ["CLIPTextModel"],
        "model_type": "clip_text_model",
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_attention_heads": 12,
        "eos_token_id": 2,
    },
    "tokenizer/tokenizer_config.json": {
        "tokenizer_class": "CLIPTokenizer",
        "model_max_length": 77,
    },
    "unet/config.json": {
        "_class_name": "UNet2DConditionModel",
        "cross_attention_dim": 768,
        "sample_size": 64,
    },
    "vae/config.json": {
        "_class_name": "AutoencoderKL",
        "block_out_channels": [128, 256, 512, 512],
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
        "layers_per_block": 2,
        "sample_size": 512,
    },
}


def gpt2_tokens(folder: Path, checkout: Path) -> None:
    random = Samples().random
    for split, count in (("train", 500_000), ("val", 50_000)):
        random.integers(50257, size=count, dtype="uint16").tofile(folder / f"{split}.bin")


def conversations(folder: Path, checkout: Path) -> None:
    samples = Samples()

    def conversation() -> dict:
        turns = [("user", 40), ("assistant", 150)] * samples.random.integers(1, 4)
        return {"messages": [{"role": who, "content": samples.text(size)} for who, size in turns]}

    for split, count in (("train", 400), ("test", 40)):
        write_json_lines(folder / f"{split}.jsonl", (conversation() for _ in range(count)))


def documents(folder: Path, checkout: Path) -> None:
    samples = Samples()
    write_json_lines(folder / "text.jsonl", ({"text": samples.text(120)} for _ in range(2000)))


def wikitext(folder: Path, checkout: Path) -> None:
    """As many different words as WikiText-2 has, since they decide the size of the model."""
    samples = Samples()
    words = samples.vocabulary(33_278)
    write(folder / "train.txt", " ".join(words) + "\n")
    for split in ("valid", "test"):
        write(folder / f"{split}.txt", " ".join(samples.random.choice(words, 5000)) + "\n")


def imagenet(folder: Path, checkout: Path) -> None:
    splits = (("train", 5120), ("val", 2048))
    Samples().photos(
        [folder / split / f"n{i % 16}" / f"{i}.jpg" for split, size in splits for i in range(size)]
    )


def mnist(folder: Path, checkout: Path) -> None:
    """At its full size, which the template's split into three asks for."""
    random = Samples().random
    for split, count in (("train", 60_000), ("t10k", 10_000)):
        images = struct.pack(">4i", 0x803, count, 28, 28) + random.bytes(count * 28 * 28)
        digits = random.integers(10, size=count, dtype="uint8").tobytes()
        labels = struct.pack(">2i", 0x801, count) + digits
        write(folder / f"MNIST/raw/{split}-images-idx3-ubyte", images)
        write(folder / f"MNIST/raw/{split}-labels-idx1-ubyte", labels)


def coco(folder: Path, checkout: Path) -> None:
    samples = Samples()
    random = samples.random

    def box() -> str:
        centre, size = random.uniform(0.25, 0.75, 2), random.uniform(0.03, 0.5, 2)
        return " ".join(map(str, [random.integers(80), *centre, *size]))

    splits = (("train", 320), ("val", 128))
    names = [f"{split}/{index}" for split, count in splits for index in range(count)]
    samples.photos([folder / f"images/{name}.jpg" for name in names])
    for name in names:
        boxes = (box() for _ in range(random.geometric(1 / 7)))
        write(folder / f"labels/{name}.txt", "\n".join(boxes))
    layout = {"path": str(folder), "train": "images/train", "val": "images/val"}
    write(folder / "coco.yaml", json.dumps(layout | {"names": samples.vocabulary(80)}))
    # YOLOv5 downloads a font for its plots along with a data set.
    write(folder / "Arial.ttf", ImageFont.load_default(size=10).font_bytes)


def transcribed_speech(folder: Path, checkout: Path) -> None:
    samples = Samples()

    def utterance(path: Path) -> dict:
        seconds = samples.speech(path, 16_000, 1, 12)
        return {"audio": {"path": str(path)}, "sentence": samples.text(12), "duration": seconds}

    # AdaLoRA's schedule in the script needs more than 400 utterances, so each is listed 8 times.
    for split, count, repeats in (("train", 64, 8), ("test", 16, 1)):
        rows = [utterance(folder / split / f"{index}.wav") for index in range(count)]
        write_json_lines(folder / f"{split}.json", rows * repeats)


def libritts(folder: Path, checkout: Path) -> None:
    samples = Samples()
    for split, count in (("train", 32), ("val", 4), ("dev", 4)):
        names = [f"{split}/{index}" for index in range(count)]
        for name in names:
            samples.speech(folder / f"{name}.wav", 24_000, 2, 10)
        write(folder / f"{split}.txt", "".join(f"{name}|{samples.text(15)}\n" for name in names))


def speakers(folder: Path, checkout: Path) -> None:
    """Manifests of 28 speakers, as the recipe's own preparation writes them, and noises."""
    samples = Samples()
    for split, count in (("train", 112), ("valid", 28), ("test", 28)):
        manifest = {}
        for index in range(count):
            path = folder / split / f"{index}.wav"
            seconds = samples.speech(path, 16_000, 2, 16)
            manifest[path.stem] = {"wav": str(path), "length": seconds, "spk_id": str(index % 28)}
        write(folder / f"{split}.json", json.dumps(manifest))
    noises = [folder / "noise" / f"{index}.wav" for index in range(32)]
    for path in noises:
        samples.speech(path, 16_000, 2, 8)
    # The recipe downloads this archive unless it is there.
    with zipfile.ZipFile(folder / "noise/data.zip", "w") as archive:
        for path in noises:
            archive.write(path, path.name)


def captioned_photos(folder: Path, checkout: Path) -> None:
    """Also a Stable Diffusion folder without weights, whose tokenizer knows only letters."""
    samples = Samples()
    photos = [folder / "photos" / f"{index}.jpg" for index in range(32)]
    samples.photos(photos)
    captions = ({"file_name": photo.name, "text": samples.text(10)} for photo in photos)
    write_json_lines(folder / "photos/metadata.jsonl", captions)

    tokens = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase + "."]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    for name, content in (STABLE_DIFFUSION | {"tokenizer/vocab.json": vocabulary}).items():
        write(folder / "model" / name, json.dumps(content))
    write(folder / "model/tokenizer/merges.txt", "#version: 0.2\n")


def photos_and_readme_script(folder: Path, checkout: Path) -> None:
    """The repository has no script, so take the README's. FID is off: it downloads Inception."""
    Samples().photos([folder / "photos" / f"{index}.jpg" for index in range(256)])
    examples = re.findall(r"```python\n(.*?)```", (checkout / "README.md").read_text("utf-8"), re.S)
    script = next(example for example in examples if "trainer.train()" in example)
    script = script.replace("'path/to/your/images'", repr(str(folder / "photos")))
    write(folder / "train.py", script.replace("calculate_fid = True", "calculate_fid = False"))

"""Made-up text, photos and speech, whose sizes vary as those of real samples do."""

import json
import os
import string
import wave
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

WORDS = (
    "the of and to in a is that for it as was with be by on not he this are or his from at which "
    "but have an had they you were their one all we can her has there been if more when will would "
    "river market window garden history morning question mountain language yesterday"
).split()
PHOTO_SIZES = ((500, 375), (375, 500), (640, 480), (500, 333), (640, 427), (427, 640), (612, 612))


def write(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json_lines(path: Path, rows: Iterable[dict]) -> None:
    write(path, "".join(json.dumps(row) + "\n" for row in rows))


class Samples:
    """The same samples on every run."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)

    def text(self, typical_words: int) -> str:
        """Most texts are near the typical length, and a few are several times as long."""
        length = 1 + int(typical_words * self.random.lognormal(sigma=0.7))
        return " ".join(self.random.choice(WORDS, length)).capitalize() + "."

    def vocabulary(self, size: int) -> list[str]:
        letters = self.random.choice(list(string.ascii_lowercase), (size, 8))
        return ["".join(word) for word in letters]

    def photos(self, paths: list[Path]) -> None:
        """Write one JPEG of each size. The others are links to those, and take no room."""
        for index, path in enumerate(paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            if index < len(PHOTO_SIZES):
                colours = self.random.integers(256, size=(12, 16, 3), dtype=np.uint8)
                Image.fromarray(colours).resize(PHOTO_SIZES[index]).save(path)
            else:
                os.link(paths[index % len(PHOTO_SIZES)], path)

    def speech(self, path: Path, rate: int, shortest: float, longest: float) -> float:
        """Write a voice-like 16-bit WAV file, and return its length in seconds."""
        time = np.arange(int(rate * self.random.uniform(shortest, longest))) / rate
        pitch = self.random.uniform(90, 250)
        voice = sum(np.sin(2 * np.pi * pitch * k * time) / k for k in (1, 2, 3))
        syllables = np.sin(2 * np.pi * time) ** 2
        signal = 8000 * voice * syllables + self.random.normal(scale=100, size=len(time))
        path.parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes(signal.astype("<i2").tobytes())
        return len(time) / rate

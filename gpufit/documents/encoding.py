"""Bytes to text and back, in the file's own encoding."""

from __future__ import annotations

import codecs
import contextlib
import re
from dataclasses import dataclass

from gpufit.core.errors import GpufitError

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")


@dataclass(frozen=True)
class Encoding:
    codec: str
    bom: bytes = b""

    def encode(self, text: str) -> bytes:
        try:
            return self.bom + text.encode(self.codec)
        except UnicodeEncodeError as error:
            raise GpufitError(
                f"the file's encoding, {self.codec}, cannot hold {text[error.start]!a}",
                "Save the file as UTF-8 and try again.",
            ) from None


_WITH_BOM = (
    Encoding("utf-8", codecs.BOM_UTF8),
    Encoding("utf-16-le", codecs.BOM_UTF16_LE),
    Encoding("utf-16-be", codecs.BOM_UTF16_BE),
)


def decode(raw: bytes) -> tuple[str, Encoding]:
    """The text, without its BOM and with its line ends as they are."""
    for encoding in _candidates(raw):
        with contextlib.suppress(UnicodeDecodeError):
            text = raw[len(encoding.bom) :].decode(encoding.codec)
            if not _CONTROL_CHARACTER.search(text):
                return text, encoding
    raise GpufitError(
        "the file is binary, or text in an unknown encoding",
        "Give a JSON, YAML or TOML config saved as UTF-8.",
    )


def _candidates(raw: bytes) -> list[Encoding]:
    if marked := [encoding for encoding in _WITH_BOM if raw.startswith(encoding.bom)]:
        return marked
    # A config starts with an ASCII character, which in UTF-16 has one zero byte.
    if 0 in raw[:2]:
        return [Encoding("utf-16-be" if raw[0] == 0 else "utf-16-le")]
    return [Encoding("utf-8"), Encoding("windows-1252")]

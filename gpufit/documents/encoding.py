"""Bytes to text and back, with every byte kept."""

from __future__ import annotations

import codecs
import json
import re

from gpufit.core.errors import GpufitError
from gpufit.core.text import UNDECODED_BYTE

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")


def decode(raw: bytes) -> str:
    """The text, without its BOM. A byte that is not UTF-8 becomes a surrogate, as in file names.

    JSON, YAML and TOML all have their syntax in ASCII, so such a file reads the same in any code
    page, and JSON's rule for telling UTF-8, UTF-16 and UTF-32 apart holds for all three.
    """
    try:
        text = raw.decode(json.detect_encoding(raw), "surrogateescape")
    except UnicodeDecodeError:
        raise _not_text() from None
    if _CONTROL_CHARACTER.search(text):
        raise _not_text()
    return text


def encode(text: str, original: bytes) -> bytes:
    """The bytes of an edited text, in the encoding of the original."""
    codec: str = json.detect_encoding(original)
    _check_not_mixed(text, decode(original))
    if original.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        # These codecs read both byte orders, but write little-endian.
        codec, text = f"{codec}-be", f"\N{BYTE ORDER MARK}{text}"
    try:
        return text.encode(codec, "surrogateescape")
    except UnicodeEncodeError:
        raise _not_text() from None


def _check_not_mixed(new: str, old: str) -> None:
    """A file in a code page must not gain a character in UTF-8."""
    if UNDECODED_BYTE.search(old) and not "".join(set(new) - set(old)).isascii():
        raise GpufitError(
            "the file is not UTF-8, so only ASCII text can be added to it",
            "Save the file as UTF-8 and try again.",
        )


def _not_text() -> GpufitError:
    return GpufitError(
        "the file is binary, or text in an unknown encoding",
        "Give a JSON, YAML or TOML config saved as UTF-8.",
    )

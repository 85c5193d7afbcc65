"""The rows of a data file, one at a time and in bounded memory."""

from __future__ import annotations

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from gpufit.core.units import MIB
from gpufit.lengths.result import UnknownLengthsError

Row = dict[str, Any]

LONGEST_ROW = 32 * MIB  # in characters

_CHUNK = MIB
_BETWEEN_ROWS = re.compile(r"[\s,\[\]]*")


def read_rows(path: Path, kind: str) -> Iterator[tuple[Row, float]]:
    """Yields each row with the share of the file that has been read."""
    try:
        if kind == "parquet":
            yield from _parquet_rows(path)
            return
        with path.open("rb") as file:
            size = path.stat().st_size
            for row in _rows(file, kind, is_gzip=path.suffix.lower() == ".gz"):
                yield row, file.tell() / size
    except ImportError:
        raise UnknownLengthsError(f"reading {path} needs the package pyarrow") from None
    except UnicodeDecodeError:
        raise UnknownLengthsError(f"{path} is not UTF-8 text") from None
    except (OSError, ValueError, EOFError, RuntimeError, csv.Error, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UnknownLengthsError(f"{path} cannot be read ({cause})") from None


def _rows(file: BinaryIO, kind: str, is_gzip: bool) -> Iterator[Row]:
    if kind == "arrow":
        import pyarrow as pa

        return (row for batch in pa.ipc.open_stream(file) for row in batch.to_pylist())
    raw = gzip.GzipFile(fileobj=file) if is_gzip else file
    text = io.TextIOWrapper(raw, encoding="utf-8-sig", newline="" if kind == "csv" else None)
    return {"json": _json_rows, "csv": _csv_rows, "text": _text_rows}[kind](text)


def _parquet_rows(path: Path) -> Iterator[tuple[Row, float]]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, buffer_size=_CHUNK, pre_buffer=False) as file:
        rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist())
        total = file.metadata.num_rows
        for number, row in enumerate(rows, 1):
            yield row, number / total


def _json_rows(file: TextIO) -> Iterator[Row]:
    """Reads JSON Lines and one large array alike."""
    decoder, text, at, lines_before = json.JSONDecoder(), "", 0, 0
    while True:
        at = _BETWEEN_ROWS.match(text, at).end()  # type: ignore[union-attr]  # it always matches
        try:
            row, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError:
            rest = text[at:]
            more = file.read(max(_CHUNK, len(rest))) if len(rest) < LONGEST_ROW else ""
            if not more and rest:
                line = lines_before + text.count("\n", 0, at) + 1
                raise ValueError(f"the row on line {line:,} is not JSON, or is too long") from None
            if not more:
                return
            text, at, lines_before = rest + more, 0, lines_before + text.count("\n", 0, at)
        else:
            yield row if isinstance(row, dict) else {"text": row}


def _csv_rows(file: TextIO) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    lines = _lines(file)
    header = next((line for line in lines if line.strip()), "")
    reader = csv.DictReader(chain([header], lines), delimiter=max(",;\t", key=header.count))
    reader.fieldnames = [name.strip() for name in reader.fieldnames or []]
    for row in reader:
        if None in row:
            raise ValueError(f"line {reader.line_num:,} has more fields than the header")
        if any(row.values()):
            yield row


def _text_rows(file: TextIO) -> Iterator[Row]:
    return ({"text": line.removesuffix("\n")} for line in _lines(file) if line != "\n")


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(LONGEST_ROW):
        if len(line) == LONGEST_ROW:
            raise ValueError("a line is far too long")
        yield line

"""Read every row of a config's data, and return the lengths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from gpufit.core.units import MIB
from gpufit.lengths import cache
from gpufit.lengths.data import Source
from gpufit.lengths.files import data_files, kind_of
from gpufit.lengths.layouts import Layout, Unseen
from gpufit.lengths.result import Lengths, Method, UnknownLengthsError
from gpufit.lengths.rows import read_rows
from gpufit.lengths.tally import Tally
from gpufit.lengths.tokenizer import Tokenizer

MOST_MIB = 2048  # more would take many minutes

_MEDIA_COLUMNS = frozenset("image images video videos audio audios".split())


class File(NamedTuple):
    path: Path
    kind: str
    layout: Layout
    size: int


def scan(
    sources: Sequence[Source],
    folders: Sequence[Path],
    find_tokenizer: Callable[[], Tokenizer],
    cap: int | None,
    progress: Callable[[str], None] | None = None,
) -> Lengths:
    """Raises UnknownLengthsError unless all rows can be read. Names are tried in each folder."""
    try:
        files = _files(sources, folders)
        tokenizer = find_tokenizer()  # which may ask the hub, so only once the data is known
        paths = [*(file.path for file in files), *tokenizer.files.values()]
        stored = cache.path_for((files, tokenizer.name, cap), paths)
        if (lengths := cache.load(stored)) is None:
            lengths = _read(files, tokenizer, cap, progress)
            cache.store(stored, lengths)
    except (OSError, UnicodeError) as error:
        raise UnknownLengthsError(f"a file cannot be read ({error})") from None
    return lengths


def _files(sources: Sequence[Source], folders: Sequence[Path]) -> list[File]:
    found = [(source, path) for source in sources for path in data_files(source.name, folders)]
    for source in sources:
        if isinstance(source.layout, Unseen):
            raise UnknownLengthsError(source.layout.reason)
    files = [
        File(path, kind_of(path, source.loader), source.layout, path.stat().st_size)
        for source, path in found
    ]
    if sum(file.size for file in files) > MOST_MIB * MIB:
        raise UnknownLengthsError(f"the data is over {MOST_MIB:,} MiB, and a part proves nothing")
    return files


def _read(
    files: Sequence[File],
    tokenizer: Tokenizer,
    cap: int | None,
    progress: Callable[[str], None] | None,
) -> Lengths:
    total = sum(file.size for file in files)
    tally, done, shown = Tally(tokenizer, total, cap), 0, -1
    for file in files:
        for number, (row, share) in enumerate(read_rows(file.path, file.kind), 1):
            try:
                if any(row[name] for name in _MEDIA_COLUMNS.intersection(row)):
                    raise UnknownLengthsError("the samples have images or audio, which add tokens")
                tally.add(file.layout.drafts(row, tokenizer))
            except UnknownLengthsError as error:
                raise UnknownLengthsError(f"{error} ({file.path}, row {number:,})") from None
            except (ValueError, TypeError, RecursionError):
                raise UnknownLengthsError(f"row {number:,} of {file.path} is malformed") from None
            percent = int(100 * (done + share * file.size) / total)
            if progress and percent > shown:
                progress(f"Reading the lengths of the samples: {percent}%")
                shown = percent
        done += file.size
    tally.flush()
    source = str(files[0].path) if len(files) == 1 else f"{len(files):,} files"
    if not tally.longest + tally.bound:
        raise UnknownLengthsError(f"there are no samples in {source}")
    method = _method(files, tokenizer, tally)
    longest, counts = max(tally.longest, tally.bound), sorted(tally.counts.items())
    return Lengths(source, tally.rows, longest, method, counts, tokenizer.why_missing)


def _method(files: Sequence[File], tokenizer: Tokenizer, tally: Tally) -> Method:
    if tokenizer.why_missing:
        return "bytes"
    if tally.bound > tally.longest:
        return "some-bytes"
    return "tokens" if all(file.layout.exact for file in files) else "template"

"""From a plan's edits to the text of the files, and where they go."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.configs.source import Link, Source
from gpufit.documents import Document, parse_document
from gpufit.errors import GpufitError

_FORMATS = {".json": "JSON", ".yaml": "YAML", ".yml": "YAML", ".toml": "TOML"}


@dataclass(frozen=True)
class Written:
    source: Source  # parsed again from the new text
    companion: Document | None = None  # the copy of a linked file, which other configs may share


def written(source: Source, slug: str) -> Written:
    link = source.link
    linked = {
        link.inside(key): new for key, new in source.edits.items() if link and link.inside(key)
    }
    own = {key: new for key, new in source.edits.items() if not (link and link.inside(key))}
    if not link or not linked:
        return Written(replace(source, document=source.document.edit(own), edits={}))
    raw = link.document.edit(linked).raw
    path = _suffixed(link.document.path, slug)
    if path.is_file() and path.read_bytes() != raw:  # it serves another config
        path = _suffixed(link.document.path, f"{source.document.path.stem}_{slug}")
    named = str(Source(source.document).get(link.key))
    own[link.key] = named.removesuffix(link.document.path.name) + path.name
    companion = parse_document(raw, path)
    document = source.document.edit(own)
    relinked = replace(source, document=document, edits={}, link=Link(link.key, companion))
    return Written(relinked, companion)


def output_path(config: Path, output: str | Path | None, slug: str) -> Path:
    beside = _suffixed(config, slug)
    if output is None:
        return beside
    if Path(output).is_dir() or str(output).endswith(("/", os.sep)):
        return Path(output) / beside.name
    have, named = (_FORMATS.get(path.suffix.lower()) for path in (config, Path(output)))
    if have and named and have != named:
        raise GpufitError(
            f"{output} is named as {named}, but the copy is {have}",
            f"End --output in {config.suffix}. gpufit never changes a file's format.",
        )
    return Path(output)


def _suffixed(path: Path, slug: str) -> Path:
    return path.with_name(f"{path.stem}_{slug}_optimized{path.suffix}")

"""From a plan's edits to the text of the files, and where they go."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.config.source import Link, Source
from gpufit.core.errors import GpufitError
from gpufit.documents import Document, parse_document
from gpufit.output.storage.atomic import Write, write_all
from gpufit.output.storage.files import explained, read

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
    config, twin = source.document.path, link.document.path
    prefix = str(Source(source.document).get(link.key)).removesuffix(twin.name)
    if not _is_in_project(twin, config):  # a value in a file must not choose where gpufit writes
        twin = config.absolute().with_name(twin.name)
        prefix = f"{twin.parent}{os.sep}"
    path = _suffixed(twin, slug)
    if path.is_file() and path.read_bytes() != raw:  # it serves another config
        path = _suffixed(twin, f"{config.stem}_{slug}")
    own[link.key] = prefix + path.name
    companion = parse_document(raw, path)
    document = source.document.edit(own)
    relinked = replace(source, document=document, edits={}, link=Link(link.key, companion))
    return Written(relinked, companion)


def _is_in_project(file: Path, config: Path) -> bool:
    """Under the config's folder, the root of its repository, or the current folder."""
    above = config.parent.resolve() / config.name
    repositories = [folder for folder in above.parents if (folder / ".git").exists()]
    roots = [above.parent, Path.cwd().resolve(), *repositories[:1]]
    return any(file.parent.resolve().is_relative_to(root) for root in roots)


def output_paths(config: Path, output: str | Path | None, slugs: list[str]) -> list[Path]:
    beside = [_suffixed(config, slug) for slug in slugs]
    if output is None:
        return beside
    if Path(output).is_dir() or str(output).endswith(("/", os.sep)):
        return [Path(output) / path.name for path in beside]
    if len(slugs) > 1:
        hint = "Name a folder, with a slash at its end if it is new."
        raise GpufitError(f"--output names one file for the copies of {len(slugs)} GPUs", hint)
    have, named = (_FORMATS.get(path.suffix.lower()) for path in (config, Path(output)))
    if have and named and have != named:
        raise GpufitError(
            f"{output} is named as {named}, but the copy is {have}",
            f"End --output in {config.suffix}. gpufit never changes a file's format.",
        )
    return [Path(output)]


def check_free(path: Path, force: bool, is_own: Callable[[bytes], bool]) -> None:
    """For a file that no record covers. `is_own` says whether its content may be replaced."""
    existing = read(path)
    if existing and not force and not is_own(existing):
        raise GpufitError(
            "this file exists, and gpufit did not write it as it is",
            "Choose another name, or overwrite it with --force.",
            file=path,
        )


def save(path: Path, content: bytes) -> None:
    with explained("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_all([Write(path, content)])


def _suffixed(path: Path, slug: str) -> Path:
    return path.with_name(f"{path.stem}_{slug}_optimized{path.suffix}")

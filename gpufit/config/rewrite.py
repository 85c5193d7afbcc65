"""From a config's pending edits to the text of its files."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.config.config import Config, Link
from gpufit.core.folders import repository_root
from gpufit.documents import Document, parse_document


@dataclass(frozen=True)
class Rewritten:
    config: Config  # parsed again from the new text
    companion: Document | None = None  # the copy of a linked file, which other configs may share


def rewrite(config: Config, slug: str) -> Rewritten:
    """Returns the edited text, without writing it. `slug` goes into a companion's name."""
    link, edits = config.link, config.edits
    linked = {link.inside(key): new for key, new in edits.items() if link and link.inside(key)}
    own = {key: new for key, new in edits.items() if not (link and link.inside(key))}
    if not link or not linked:
        return Rewritten(replace(config, document=config.document.edit(own), edits={}))
    raw = link.document.edit(linked).raw
    main, twin = config.document.path, link.document.path
    prefix = str(Config(config.document).get(link.key)).removesuffix(twin.name)
    if not _is_in_project(twin, main):  # a value in a file must not choose where gpufit writes
        twin = main.absolute().with_name(twin.name)
        prefix = f"{twin.parent}{os.sep}"
    path = copy_path(twin, slug)
    if path.is_file() and path.read_bytes() != raw:  # it serves another config
        path = copy_path(twin, f"{main.stem}_{slug}")
    own[link.key] = prefix + path.name
    companion = parse_document(raw, path)
    document = config.document.edit(own)
    relinked = replace(config, document=document, edits={}, link=Link(link.key, companion))
    return Rewritten(relinked, companion)


def copy_path(path: Path, slug: str) -> Path:
    return path.with_name(f"{path.stem}_{slug}_optimized{path.suffix}")


def _is_in_project(file: Path, config: Path) -> bool:
    """Whether it is under the config's folder, its repository's root, or the current folder."""
    folder = config.parent.resolve()
    roots = [repository_root(folder) or folder, Path.cwd().resolve()]
    return any(file.parent.resolve().is_relative_to(root) for root in roots)

"""From a config's pending edits to the text of its files."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from gpufit.config.config import Config, Edits
from gpufit.config.links import Link
from gpufit.core.folders import repository_root
from gpufit.documents import Document, KeyPath


@dataclass(frozen=True)
class Rewritten:
    config: Config  # parsed again from the new text
    companions: tuple[Document, ...] = ()  # copies of linked files, which other configs may share


def rewrite(config: Config, slug: str) -> Rewritten:
    """Returns the edited text, without writing it. `slug` goes into a companion's name."""
    main = config.document.path

    def as_copy(old: Link, edited: Document) -> Link:
        if edited is old.document:
            return old
        twin = edited.path
        prefix = old.name.removesuffix(twin.name)
        if not _is_in_project(twin, main):  # a value in a file must not choose where gpufit writes
            twin = main.absolute().with_name(twin.name)
            prefix = f"{twin.parent}{os.sep}"
        if config.document.is_command:  # no record shows that an earlier copy may be replaced
            paths = (copy_path(twin, f"command{number}_{slug}") for number in count(1))
            path = next(path for path in paths if _is_free_for(path, edited.raw))
        elif not _is_free_for(
            path := copy_path(twin, slug), edited.raw
        ):  # it serves another config
            path = copy_path(twin, f"{main.stem}_{slug}")
        return replace(old, name=prefix + path.name, document=replace(edited, path=path))

    return written_out(config, as_copy)


def written_out(config: Config, relink: Callable[[Link, Document], Link]) -> Rewritten:
    """Returns the config with its edits made. `relink` says where a linked file is then found."""
    edits: dict[KeyPath, object] = {**config.edits}
    links: list[Link] = []
    for old in reversed(config.links):  # a new name is an edit to an earlier document
        links.insert(0, relink(old, old.document.edit(_edits_in(old.document, edits, config))))
        if links[0].name != old.name:
            edits[old.key] = links[0].name
    document = config.document.edit(_edits_in(config.document, edits, config))
    pairs = zip(config.links, links, strict=True)
    companions = tuple(new.document for old, new in pairs if new.name != old.name)
    return Rewritten(replace(config, document=document, links=tuple(links), edits={}), companions)


def _edits_in(document: Document, edits: Edits, config: Config) -> Edits:
    homes = ((*config.home(key), value) for key, value in edits.items())
    return {inner: value for home, inner, value in homes if home is document}


def copy_path(path: Path, slug: str) -> Path:
    return path.with_name(f"{path.stem}_{slug}_optimized{path.suffix}")


def _is_free_for(path: Path, content: bytes) -> bool:
    return not path.is_file() or path.read_bytes() == content


def _is_in_project(file: Path, config: Path) -> bool:
    """Whether it is under the config's folder, its repository's root, or the current folder."""
    folder = config.parent.resolve()
    roots = [repository_root(folder) or folder, Path.cwd().resolve()]
    return any(file.parent.resolve().is_relative_to(root) for root in roots)

"""A config with its edits, as the program gets it: at its own path."""

from __future__ import annotations

from dataclasses import replace

from gpufit.config.config import Config
from gpufit.config.links import Link
from gpufit.config.rewrite import written_out
from gpufit.documents import Document


def in_place(candidate: Config, original: Config) -> Config:
    """Returns the candidate's texts by the names of the original, which the program knows."""
    originals = {link.key: link for link in original.links}

    def under_old_name(link: Link, edited: Document) -> Link:
        old = originals[link.key]
        return replace(old, document=replace(edited, path=old.document.path))

    return written_out(candidate, under_old_name).config

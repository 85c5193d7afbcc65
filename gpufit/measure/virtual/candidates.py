"""A config with its edits, as the program gets it: at its own path, and in the command."""

from __future__ import annotations

from gpufit.config.config import Config
from gpufit.measure.virtual.launcher import Files


def files_of(candidate: Config, original: Config) -> Files:
    """Returns the candidate's text by the paths of the original, which the program knows."""
    link, edits = candidate.link, candidate.edits
    own = {key: new for key, new in edits.items() if not (link and link.inside(key))}
    files = {}
    if link and original.link:
        linked = {link.inside(key): new for key, new in edits.items() if link.inside(key)}
        files[original.link.document.path.absolute()] = link.document.edit(linked).raw
        if link.document.path != original.link.document.path:  # a copy that is not written yet
            own[link.key] = Config(original.document).get(link.key)
    return {original.document.path.absolute(): candidate.document.edit(own).raw, **files}

"""A project's standing choices, from [tool.gpufit] in the pyproject.toml above a config."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from gpufit.config.config import Config, shown_value
from gpufit.config.hints import Hints
from gpufit.core.errors import GpufitError
from gpufit.documents import Document, parse_document
from gpufit.documents.reading import read_limited
from gpufit.planning.permissions import Permissions

_KINDS = {"set": dict, "key": dict, "keep": list, "allow": list}


@dataclass(frozen=True)
class ProjectChoices:
    hints: Hints = field(default_factory=Hints)
    permissions: Permissions = field(default_factory=Permissions)


def project_choices(config: str | Path) -> ProjectChoices:
    for folder in Path(config).absolute().parents:
        path = folder / "pyproject.toml"
        try:
            raw = read_limited(path)
        except OSError:
            continue
        return _read(parse_document(raw, path)) if b"tool.gpufit" in raw else ProjectChoices()
    return ProjectChoices()


def _read(document: Document) -> ProjectChoices:
    path, project = document.path, Config(document)
    table = project.get("tool.gpufit", {})
    if not isinstance(table, dict):
        raise project.wrong("tool.gpufit", "a table")
    for name, value in table.items():
        if not isinstance(value, _KINDS.get(name, ())):
            raise GpufitError(
                f"[tool.gpufit] cannot have {name} = {shown_value(value)}",
                "It takes the tables set and key and the lists keep and allow. "
                "Code to run is named only on the command line.",
                file=path,
                line=document.line(("tool", "gpufit", name)),
            )
    keys = {name: str(key) for name, key in table.get("key", {}).items()}
    try:
        hints = Hints.parse(table.get("set", {}), keys)
        keep, allow = (map(str, table.get(name, [])) for name in ("keep", "allow"))
        permissions = Permissions.parse(keep, allow)
    except GpufitError as error:
        raise GpufitError(f"in [tool.gpufit], {error.message}", error.hint, file=path) from None
    return ProjectChoices(hints, permissions)

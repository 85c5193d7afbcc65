"""Where copies go, and the writing of files that no record covers."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from gpufit.config.rewrite import copy_path
from gpufit.core.errors import GpufitError
from gpufit.output.storage.atomic import Write, write_all
from gpufit.output.storage.files import explained, read

_FORMATS = {
    **{".json": "JSON", ".yaml": "YAML", ".yml": "YAML", ".toml": "TOML"},
    **{".sh": "a shell script", ".py": "Python", ".ipynb": "a notebook"},
}


def output_paths(config: Path, output: str | Path | None, slugs: list[str]) -> list[Path]:
    beside = [copy_path(config, slug) for slug in slugs]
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
    """Refuse to overwrite a file that no record covers, unless `is_own` accepts its content."""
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

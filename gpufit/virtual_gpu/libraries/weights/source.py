"""Where `from_pretrained` takes a model from: a folder, or a repository on the hub."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from gpufit.virtual_gpu.libraries.weights.headers import Header
from gpufit.virtual_gpu.libraries.weights.hub_client import repository_for
from gpufit.virtual_gpu.libraries.weights.repository import NOT_DOWNLOADED, MissingFileError


class Source:
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name = name
        self._subfolder = options.get("subfolder") or ""
        self._variant = f".{options['variant']}" if options.get("variant") else ""
        self._use_safetensors = options.get("use_safetensors")
        self.is_folder = Path(name).is_dir()
        self._repository = None if self.is_folder else repository_for(name, options)

    def __str__(self) -> str:
        return Path(self.name, self._subfolder).as_posix()

    def require(self, file: str) -> Path:
        if self._repository is None:
            path = Path(self.name, self._subfolder, file)
            if not path.is_file():
                raise OSError(f"there is no {file} in {self}")
            return path
        try:
            return self._repository.get(self._in_repository(file))
        except MissingFileError as error:
            raise OSError(str(error)) from None

    def find(self, file: str) -> Path | None:
        try:
            return self.require(file)
        except OSError:
            return None

    def files(self) -> list[str]:
        if self._repository is None:
            return [str(path.relative_to(self.name)) for path in Path(self.name).rglob("*")]
        return self._repository.files

    def config(self) -> dict[str, Any]:
        """As it is stored. Where it is missing or broken, the library says so."""
        try:
            values = json.loads(self.require("config.json").read_bytes())
        except (OSError, ValueError):
            return {}
        return values if isinstance(values, dict) else {}

    def has_weights(self, stem: str, pickle_stem: str, *, with_data: bool = False) -> bool:
        """The library will find files that tell the shapes of all weights."""
        if self._use_safetensors is not False and (paths := self._shards(stem, "safetensors")):
            return all(one and (one.has_data or not with_data) for one in map(_header, paths))
        paths = [] if self._use_safetensors else self._shards(pickle_stem, "bin")
        return bool(paths) and all(map(_is_pickle, paths))

    def _shards(self, stem: str, suffix: str) -> list[Path]:
        """Nothing, unless all of them can be had."""
        if single := self.find(f"{stem}{self._variant}.{suffix}"):
            return [single]
        index = self.find(f"{stem}.{suffix}.index{self._variant}.json")
        names = set(json.loads(index.read_bytes())["weight_map"].values()) if index else set()
        if self._repository:
            self._repository.ask_for(map(self._in_repository, names))
        paths = [path for name in names if (path := self.find(name))]
        return paths if len(paths) == len(names) else []

    def _in_repository(self, file: str) -> str:
        return Path(self._subfolder, file).as_posix()


def _header(path: Path) -> Header | None:
    """None for the pointer that a clone without Git LFS has in the file's place."""
    try:
        with path.open("rb") as file:
            return Header.read(file)
    except ValueError:
        return None


def _is_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return not file.read(len(NOT_DOWNLOADED)).startswith((NOT_DOWNLOADED, b"version https:"))

"""A model's repository on the hub, as the program finds it: one folder, with no weights in it.

A file comes from the models directory, the hub's cache, or else through gpufit from the hub.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpufit.core.units import MIB
from gpufit.measure.virtual import hub
from gpufit.measure.virtual.hub import Answer, Request, replace_file
from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.libraries.weights.headers import Header

NOT_DOWNLOADED = b"gpufit did not download these weights.\n"  # in the place of a pickle

_POLL_SECONDS = 0.005


class MissingFileError(Exception):
    pass


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str
    cache: Path
    token: str | None

    @property
    def folder(self) -> Path:
        return channel.folder / "models" / self._flat_name / quote(self.revision, safe="")

    def get(self, file: str) -> Path:
        path = self.folder / file
        if not self._request(file).is_valid():
            raise self._missing(file, "that is not the name of a model's file")
        if not path.exists():
            self._bring(file, path)
        return path

    def ask_for(self, files: Iterable[str]) -> None:
        """Have them fetched side by side, ahead of `get`."""
        for file in files:
            if not self.has_at_hand(file) and self._is_fetched(file):
                self._ask(file)

    def has_at_hand(self, file: str) -> bool:
        is_valid = self._request(file).is_valid()
        return is_valid and ((self.folder / file).exists() or bool(self._on_disk(file)))

    @cached_property
    def description(self) -> dict[str, Any]:
        """As the hub's API gives it. Its siblings are the files that can be had."""
        files = {
            path.relative_to(folder).as_posix()
            for folder in self._local_folders
            for path in folder.rglob("*")
            if path.is_file()
        }
        described = self._description_on_hub
        if described is None and not files:
            raise self._missing("the list of files", self._wait_for(None).reason)
        described = described or {"id": self.name, "sha": self._cached_commit, "tags": []}
        files.update(filter(self._may_exist, self._files_on_hub or ()))
        return described | {"siblings": [{"rfilename": file} for file in sorted(files)]}

    @property
    def files(self) -> list[str]:
        return [sibling["rfilename"] for sibling in self.description["siblings"]]

    def _bring(self, file: str, path: Path) -> None:
        source = self._on_disk(file)
        if source is None and not self._may_exist(file):
            raise self._missing(file, "the model has no such file")
        if source is None and not file.endswith(hub.PICKLED_WEIGHTS):
            answer = self._wait_for(file)
            if answer.outcome == "unavailable" and file in (self._files_on_hub or ()):
                channel.warn(f"{file} of {self.name} was not fetched: {answer.reason}.")
            if answer.outcome != "found":
                raise self._missing(file, answer.reason)
            source = self._request(file).path(channel.folder, "content")
        path.parent.mkdir(parents=True, exist_ok=True)
        if source is None:
            replace_file(path, NOT_DOWNLOADED)
        elif _is_about_weights(source.name) or source.stat().st_size > hub.LARGEST_FILE_MIB * MIB:
            with suppress(FileExistsError):  # another process of the program was quicker
                path.symlink_to(source.absolute())
        elif file.endswith(".safetensors"):
            with source.open("rb") as opening:
                replace_file(path, Header.read(opening).opening_of_cut_file())
        else:
            replace_file(path, source.read_bytes())

    def _may_exist(self, file: str) -> bool:
        """Of a file that is not on disk."""
        if (self._in_cache / ".no_exist" / self._cached_commit / file).exists():
            return False
        if _is_about_weights(file) and self._in_models_dir:
            return False  # the config there may differ from the hub's
        if self._files_on_hub is None:
            return not file.endswith(hub.PICKLED_WEIGHTS)
        return file in self._files_on_hub

    def _is_fetched(self, file: str) -> bool:
        return self._may_exist(file) and not file.endswith(hub.PICKLED_WEIGHTS)

    def _on_disk(self, file: str) -> Path | None:
        return next((one / file for one in self._local_folders if (one / file).is_file()), None)

    @property
    def _local_folders(self) -> list[Path]:
        return [*self._in_models_dir, self._in_cache / "snapshots" / self._cached_commit]

    @cached_property
    def _in_models_dir(self) -> list[Path]:
        given = os.fsdecode((channel.folder / hub.FOLDER / hub.MODELS_DIR).read_bytes())
        if not given or not self._request(None).is_valid():
            return []
        folders = [Path(given, self.name)]
        if "/" not in self.name:  # an old-style id such as gpt2
            folders += sorted(Path(given).glob(f"*/{self.name}"))
        return [folder for folder in folders if folder.is_dir()][:1]

    @property
    def _flat_name(self) -> str:
        return f"models--{self.name.replace('/', '--')}"

    @property
    def _in_cache(self) -> Path:
        return self.cache / self._flat_name

    @cached_property
    def _cached_commit(self) -> str:
        reference = self._in_cache / "refs" / self.revision
        return reference.read_text().strip() if reference.is_file() else self.revision

    @cached_property
    def _description_on_hub(self) -> dict[str, Any] | None:
        if self._wait_for(None).outcome != "found":
            return None
        try:
            described = json.loads(self._request(None).path(channel.folder, "content").read_bytes())
        except ValueError:  # a proxy's page
            return None
        return described if isinstance(described, dict) and "siblings" in described else None

    @cached_property
    def _files_on_hub(self) -> set[str] | None:
        described = self._description_on_hub
        return None if described is None else {one["rfilename"] for one in described["siblings"]}

    def _request(self, file: str | None) -> Request:
        return Request(self.name, self.revision, file, self.token)

    def _ask(self, file: str | None) -> None:
        request = self._request(file)
        path = request.path(channel.folder, "request")
        if not path.exists():
            replace_file(path, json.dumps(asdict(request)).encode())

    def _wait_for(self, file: str | None) -> Answer:
        self._ask(file)
        path = self._request(file).path(channel.folder, "answer")
        while not path.exists():
            time.sleep(_POLL_SECONDS)
        return Answer(**json.loads(path.read_bytes()))

    def _missing(self, what: str, reason: str) -> MissingFileError:
        return MissingFileError(
            f"gpufit cannot get {what} of {self.name}: {reason}. Check the name, or pass"
            f" --models-dir DIR with the model's config and tokenizer in DIR/{self.name}."
        )


def _is_about_weights(file: str) -> bool:
    return file.removesuffix(".index.json").endswith((".safetensors", *hub.PICKLED_WEIGHTS))

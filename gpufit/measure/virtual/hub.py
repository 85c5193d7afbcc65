"""Fetch a model's small files from the hub for a program that has no network.

The program leaves a `Request` in the shared folder, and waits for the `Answer` beside it. It
imports this module too, so only the standard library is counted on.
"""

from __future__ import annotations

import hashlib
import http.client
import json
import os
import re
import tempfile
import threading
import urllib.error
import urllib.request
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from gpufit.core.units import MIB

FOLDER = "hub"
MODELS_DIR = "models_dir.txt"  # in that folder: the path of the models directory, or nothing

LARGEST_FILE_MIB = 64  # the largest tokenizers take about half of this
TIMEOUT_SECONDS = 10
PICKLED_WEIGHTS = (".bin", ".pt", ".pth", ".ckpt")
OTHER_WEIGHTS = tuple(
    ".gguf .h5 .keras .mlmodel .msgpack .nemo .onnx .onnx_data .ot .pb .pdparams .tflite".split()
)

_REPOSITORY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_LARGEST_REQUEST_BYTES = 1 << 14
_FIRST_RANGE_BYTES = 8  # a safetensors file opens with the length of its header

Outcome = Literal["found", "absent", "unavailable"]


@dataclass(frozen=True)
class Request:
    repository: str
    revision: str = "main"
    file: str | None = None  # None asks for the model's description, which lists its files
    token: str | None = field(default=None, repr=False)

    def path(self, shared: Path, kind: Literal["request", "answer", "content"]) -> Path:
        key = hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()
        return shared / FOLDER / f"{key}.{kind}"

    def is_valid(self) -> bool:
        """It stays within one model's repository."""
        parts = f"{self.revision}/{'.' if self.file == '' else self.file}".split("/")
        leaves = any(part in ("", ".", "..") or "\\" in part for part in parts)
        return bool(_REPOSITORY.fullmatch(self.repository)) and not leaves


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    reason: str = ""


class HubBroker:
    def __init__(self, shared: Path, models_dir: Path | None) -> None:
        self._shared = shared
        self._taken: set[str] = set()
        self._unreachable: str | None = None  # why the hub is not asked, or not again
        if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
            self._unreachable = "HF_HUB_OFFLINE is set"
        (shared / FOLDER).mkdir(parents=True, exist_ok=True)
        replace_file(
            shared / FOLDER / MODELS_DIR, bytes(models_dir.resolve()) if models_dir else b""
        )

    def serve(self) -> None:
        """Take up the requests that are new. It returns at once, and the answers follow."""
        for path in (self._shared / FOLDER).glob("*.request"):
            if path.name not in self._taken:
                self._taken.add(path.name)
                threading.Thread(target=self._answer, args=[path], daemon=True).start()

    def _answer(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                request = Request(**json.loads(file.read(_LARGEST_REQUEST_BYTES)))
            replace_file(path.with_suffix(".content"), self._fetch(request))
            answer = Answer("found")
        except urllib.error.HTTPError as error:
            answer = _refusal(error)
        except (OSError, ValueError, TypeError, http.client.HTTPException) as error:
            answer = Answer("unavailable", str(error))
        with suppress(OSError):  # the run is over, and its folder is gone
            replace_file(path.with_suffix(".answer"), json.dumps(asdict(answer)).encode())

    def _fetch(self, request: Request) -> bytes:
        if not request.is_valid():
            raise ValueError("that is not the name of a model's file")
        name, revision = request.repository, quote(request.revision, safe="")
        if request.file is None:
            suffix = "" if revision == "main" else f"/revision/{revision}"
            return self._get(f"api/models/{name}{suffix}", request.token)
        if request.file.endswith(PICKLED_WEIGHTS + OTHER_WEIGHTS):
            raise ValueError("weights are not downloaded")
        address = f"{name}/resolve/{revision}/{quote(request.file)}"
        if not request.file.endswith(".safetensors"):
            return self._get(address, request.token)
        length = int.from_bytes(self._get(address, request.token, _FIRST_RANGE_BYTES), "little")
        return self._get(address, request.token, _FIRST_RANGE_BYTES + length)

    def _get(self, address: str, token: str | None, first_bytes: int | None = None) -> bytes:
        if self._unreachable:
            raise OSError(self._unreachable)
        most = LARGEST_FILE_MIB * MIB
        too_large = ValueError(f"it is larger than {LARGEST_FILE_MIB} MiB")
        if (first_bytes or 0) > most:
            raise too_large
        endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        headers = {"User-Agent": "gpufit"} | _authorization(token)
        if first_bytes:
            headers["Range"] = f"bytes=0-{first_bytes - 1}"
        asked = urllib.request.Request(f"{endpoint}/{address}", headers=headers)
        try:
            response = urllib.request.build_opener(_Redirects).open(asked, timeout=TIMEOUT_SECONDS)
        except urllib.error.HTTPError:
            raise
        except OSError as error:
            self._unreachable = f"the hub cannot be reached: {getattr(error, 'reason', error)}"
            raise OSError(self._unreachable) from None
        with response:
            if not first_bytes and (response.length or 0) > most:
                raise too_large
            content: bytes = response.read(first_bytes or most + 1)
            if len(content) > most:
                raise too_large
            if len(content) < first_bytes if first_bytes else response.length:
                raise OSError("the download broke off")
        return content


def replace_file(path: Path, content: bytes) -> None:
    """A reader never finds a part, and nothing is written through a link at `path`."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
    Path(draft.name).replace(path)


class _Redirects(urllib.request.HTTPRedirectHandler):
    """The token goes to the hub alone, and not to the servers that hold its large files."""

    def redirect_request(self, req: urllib.request.Request, *args: Any, **kwargs: Any) -> Any:
        following = super().redirect_request(req, *args, **kwargs)
        if following and urlsplit(following.full_url)[:2] != urlsplit(req.full_url)[:2]:
            following.remove_header("Authorization")
        return following


def _authorization(token: str | None) -> dict[str, str]:
    try:
        from huggingface_hub import constants, get_token
    except ImportError:
        token = token or os.environ.get("HF_TOKEN")
    else:
        token = token or (None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token())
    # A malformed token would be quoted in the HTTP client's error.
    return {"Authorization": f"Bearer {token}"} if token and token.isprintable() else {}


def _refusal(error: urllib.error.HTTPError) -> Answer:
    error.close()
    code = error.headers.get("X-Error-Code")
    if code == "GatedRepo":
        return Answer("unavailable", "it is gated: accept its licence and run `hf auth login`")
    if code == "RevisionNotFound":
        return Answer("unavailable", "the hub has no such revision")
    if code == "RepoNotFound" or error.code == http.HTTPStatus.UNAUTHORIZED:
        return Answer("unavailable", "the hub has no such model, or you have no access to it")
    if error.code == http.HTTPStatus.NOT_FOUND:
        return Answer("absent", "the hub has no such file")
    return Answer("unavailable", f"the hub refused it (HTTP {error.code})")

"""Answer huggingface_hub's calls about models from `Repository`.

Calls about anything else are the library's own. Without a network it is in offline mode, where
they use the cache, or fail at once.
"""

from __future__ import annotations

import inspect
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from gpufit.measure.virtual.hub import OTHER_WEIGHTS
from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.libraries.weights.patching import wrap
from gpufit.virtual_gpu.libraries.weights.repository import MissingFileError, Repository

Arguments = dict[str, Any]

_repository = cache(Repository)
# A library resolves a branch to a commit, and then asks by either. Both lead to one folder.
_branches: dict[tuple[str, str], str | None] = {}


def adapt_constants(constants: Any) -> None:
    os.environ["USE_HUB_KERNELS"] = "0"  # they are native code, which needs a real GPU
    if not channel.orders.online:
        constants.HF_HUB_OFFLINE = True


def adapt_file_download(module: ModuleType) -> None:
    wrap(module, "hf_hub_download", partial(_for_models, _download))
    wrap(module, "try_to_load_from_cache", partial(_for_models, _find_at_hand))


def adapt_snapshot_download(module: ModuleType) -> None:
    wrap(module, "snapshot_download", partial(_for_models, _download_snapshot))


def adapt_api(module: ModuleType) -> None:
    answers: dict[str, Callable[[Repository, Arguments], Any]] = {
        "model_info": lambda repository, _: module.ModelInfo(**repository.description),
        "list_repo_files": lambda repository, _: repository.files,
        "list_repo_tree": _list_tree,
        "file_exists": _file_exists,
    }
    for name, answer in answers.items():
        wrap(module.HfApi, name, partial(_for_models, answer))
        setattr(module, name, getattr(module.api, name))


def repository_for(name: str, given: Arguments) -> Repository:
    from huggingface_hub import constants

    revision: Any = given.get("revision")
    token = given.get("token")
    if hasattr(revision, "resolved"):
        _branches[name, revision.resolved] = revision.initial
        revision = revision.resolved
    revision = _branches.get((name, revision), revision)
    cache_dir = Path(given.get("cache_dir") or constants.HF_HUB_CACHE).expanduser()
    return _repository(
        name, revision or "main", cache_dir, token if isinstance(token, str) else None
    )


def _for_models(
    answer: Callable[[Repository, Arguments], Any],
    original: Callable[..., Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    from huggingface_hub.errors import LocalEntryNotFoundError
    from huggingface_hub.utils._validators import validate_repo_id

    given = dict(zip(inspect.signature(original).parameters, args, strict=False)) | kwargs
    if given.get("repo_type") not in (None, "model") or "repo_id" not in given:
        return original(*args, **kwargs)
    validate_repo_id(given["repo_id"])
    try:
        return answer(repository_for(given["repo_id"], given), given)
    except MissingFileError as error:
        raise LocalEntryNotFoundError(str(error)) from error


def _file_in(given: Arguments) -> str:
    return Path(given.get("subfolder") or "", given["filename"]).as_posix()


def _download(repository: Repository, given: Arguments) -> str:
    file = _file_in(given)
    path = repository.get(file)
    return str(_copy(path, Path(given["local_dir"], file)) if given.get("local_dir") else path)


def _find_at_hand(repository: Repository, given: Arguments) -> str | None:
    file = _file_in(given)
    return str(repository.get(file)) if repository.has_at_hand(file) else None


def _download_snapshot(repository: Repository, given: Arguments) -> str:
    from huggingface_hub.utils._paths import filter_repo_objects

    patterns = {name: given.get(name) for name in ("allow_patterns", "ignore_patterns")}
    wanted = filter_repo_objects(repository.files, **patterns)
    files = [file for file in wanted if not file.endswith(OTHER_WEIGHTS)]
    repository.ask_for(files)
    for file in files:
        with suppress(MissingFileError):  # whoever needs it will say so
            repository.get(file)
    repository.folder.mkdir(parents=True, exist_ok=True)
    if not given.get("local_dir"):
        return str(repository.folder)
    for file in filter(repository.has_at_hand, files):
        _copy(repository.get(file), Path(given["local_dir"], file))
    return str(Path(given["local_dir"]).resolve())


def _copy(source: Path, target: Path) -> Path:
    """A file that is there already is the real one, and stays."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target, follow_symlinks=False)
    return target


def _list_tree(repository: Repository, given: Arguments) -> Iterator[Any]:
    from huggingface_hub.hf_api import RepoFile, RepoFolder

    top = Path(given.get("path_in_repo") or "")
    try:
        files = [Path(file) for file in repository.files if top in Path(file).parents]
    except MissingFileError:
        return  # Transformers lists a tokenizer's templates first, and expects no such error
    folders = sorted({folder for file in files for folder in file.parents if top in folder.parents})
    for path in [*folders, *files]:
        if given.get("recursive") or path.parent == top:
            kind = RepoFolder if path in folders else RepoFile
            yield kind(path=path.as_posix(), size=0, oid="")


def _file_exists(repository: Repository, given: Arguments) -> bool:
    try:
        return given["filename"] in repository.files
    except MissingFileError:
        return False

"""Turn off trackers and uploads where the environment cannot: an argument wins over it."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial, reduce, wraps
from pathlib import Path
from typing import Any

from .imports import after_import
from .report import Report

# Methods of huggingface_hub's HfApi. Offline mode would stop downloads too.
_UPLOADS = (
    "create_repo create_commit preupload_lfs_files upload_folder upload_large_folder create_branch "
    "create_tag delete_repo create_bucket batch_bucket_files sync_bucket upload_file delete_file "
    "delete_files delete_folder delete_branch delete_tag move_repo super_squash_history "
    "update_repo_settings update_repo_visibility create_discussion create_pull_request"
).split()


def silence_trackers(folder: Path) -> None:
    mlflow, mlruns = "mlflow.tracking._tracking_service.utils", os.getenv("MLFLOW_TRACKING_URI")
    servers = ("space_id", "server_url", "dataset_id", "bucket_id", "webhook_url")
    forced: list[tuple[str, str, dict[str, Any]]] = [
        ("wandb", "init", {"mode": "disabled"}),
        ("swanlab", "init", {"mode": "disabled"}),
        ("neptune", "Run.__init__", {"mode": "debug"}),
        ("neptune_scale", "Run.__init__", {"mode": "disabled"}),
        ("comet_ml", "start", {"online": False}),
        ("trackio", "init", dict.fromkeys(servers)),
        ("aim", "Run.__init__", {"repo": str(folder / "aim"), "run_hash": None}),
        ("dvclive", "Live.__init__", {"dir": str(folder / "dvclive"), "dvcyaml": None}),
        (mlflow, "set_tracking_uri", {"uri": mlruns}),
        (mlflow, "_resolve_tracking_uri", {"tracking_uri": mlruns}),
    ]
    for module, function, arguments in forced:
        after_import(module, partial(_force_arguments, function, arguments))


def _force_arguments(dotted_name: str, forced: dict[str, Any], module: Any) -> None:
    import inspect  # it would slow the start of every process

    *owners, name = dotted_name.split(".")
    try:
        owner = reduce(getattr, owners, module)
        original = getattr(owner, name)
    except AttributeError:  # another release, or a module of the user's with the same name
        return
    signature = inspect.signature(original)
    known = {key: value for key, value in forced.items() if key in signature.parameters}

    @wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind_partial(*args, **kwargs)
        call.arguments.update(known)
        return original(*call.args, **call.kwargs)

    setattr(owner, name, replacement)


def refuse_uploads(report: Report) -> None:
    """Stop the trial at an upload."""

    def refuse(hf_api: Any, name: str, /, *_: Any, **__: Any) -> None:
        report.write_and_wait(state="uploading", function=name)

    _replace_uploads(refuse)


def skip_uploads() -> None:
    """Let an upload do nothing, and return what the caller needs to go on."""
    _replace_uploads(_pretend_upload)


def _replace_uploads(replacement: Callable[..., Any]) -> None:
    def replace_methods(module: Any) -> None:
        for name in _UPLOADS:
            for owner in (module.HfApi, module):  # the module has them too, already bound
                if hasattr(owner, name):
                    function = partial(replacement, module, name)
                    setattr(owner, name, function if owner is module else staticmethod(function))

    after_import("huggingface_hub.hf_api", replace_methods)


def _pretend_upload(hf_api: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    from concurrent.futures import Future  # it would slow the start of every process

    result = None
    if name == "create_repo":
        repository = kwargs.get("repo_id") or args[0]
        result = hf_api.RepoUrl(repository if "/" in repository else f"user/{repository}")
    elif name.startswith(("upload_", "delete_f", "create_commit")):
        commit = "0" * 40
        url = f"{hf_api.HfApi().endpoint}/{kwargs.get('repo_id', 'user/model')}/commit/{commit}"
        result = hf_api.CommitInfo(
            commit_url=url, commit_message="", commit_description="", oid=commit
        )
    if not kwargs.get("run_as_future"):
        return result
    future: Future[Any] = Future()
    future.set_result(result)
    return future

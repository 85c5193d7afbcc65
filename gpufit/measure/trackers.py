"""The environment that keeps a trial out of experiment trackers.

Each name is from the tracker's own source. Arguments that win over these are dealt with in
hook/gpufit_hook/trackers.py.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

_SWITCHES = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "offline",  # the one such mode that neptune and neptune-scale both know
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_MODE": "DISABLED",  # read by Transformers
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",  # read by Transformers
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DVCLIVE_TEST": "true",  # leaves the Git and DVC repositories alone
    "DVC_STUDIO_OFFLINE": "true",
    "CODECARBON_SAVE_TO_API": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_FOLDERS = (
    "WANDB_DIR SWANLAB_LOG_DIR NEPTUNE_DATA_DIRECTORY NEPTUNE_LOG_DIRECTORY TRACKIO_DIR "
    "COMET_OFFLINE_DIRECTORY CODECARBON_OUTPUT_DIR TENSORBOARD_LOGGING_DIR"
).split()
# These name a server, or a run of the user's that a trial would add to.
_DROPPED = (
    "TRACKIO_SPACE_ID TRACKIO_SERVER_URL TRACKIO_DATASET_ID TRACKIO_BUCKET_ID TRACKIO_WEBHOOK_URL "
    "SWANLAB_WEBHOOK MLFLOW_RUN_ID MLFLOW_EXPERIMENT_ID"
).split()


def without_trackers(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Return `environment` with each tracker off, or else logging into `folder`."""
    return {
        **{name: value for name, value in environment.items() if name not in _DROPPED},
        **_SWITCHES,
        **dict.fromkeys(_FOLDERS, str(folder)),
        "MLFLOW_TRACKING_URI": (folder / "mlruns").absolute().as_uri(),
    }

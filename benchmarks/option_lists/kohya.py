"""The flags of the training scripts in a checkout of kohya's sd-scripts."""

from pathlib import Path

from . import flags_in

# Where the library adds flags to the scripts' parsers.
_SHARED = "*_util.py *_train_utils.py deepspeed_utils.py custom_train_functions.py utils.py"


def options(source: Path | None) -> set[str]:
    if source is None:
        raise SystemExit("sd-scripts is not a package. Pass the folder of a checkout.")
    patterns = ["*train*.py", "fine_tune.py", "library/sai_model_spec.py"]
    patterns += [f"library/{name}" for name in _SHARED.split()]
    files = {file for pattern in patterns for file in source.glob(pattern)}
    # This one's flags belong to a program that checks dataset files.
    return flags_in(files - {source / "library/config_util.py"})

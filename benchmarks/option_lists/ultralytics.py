"""The keys of Ultralytics' default config, which are all that it accepts."""

from pathlib import Path

from gpufit.documents import read_document

from . import package_folder


def options(source: Path | None) -> set[str]:
    return set(read_document(package_folder("ultralytics", source) / "cfg/default.yaml").data)

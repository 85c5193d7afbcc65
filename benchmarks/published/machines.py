"""The GPU that a run was measured on, and the releases that were installed beside it."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import gpufit
from published.rows import Row, group_of

# Where a source does not say which card it had, nothing may be refused for its size.
_UNSTATED_GPUS = {"not stated": "a100-80gb", "A100": "a100-80gb"}
# gpufit reads the release numbers of these, and runs none of their code for a config.
_READ_PACKAGES = ("bitsandbytes", "trl")
# LitGPT's rows state a commit. This is the version in its pyproject.toml or setup.py.
_LITGPT_RELEASES = {
    "8641822b": "0.1.0",
    "5895df10": "0.4.0.dev0",
    "fd71063c": "0.4.5",
    "2b195c7f": "0.4.7",
    "00af8b0d": "0.4.13.dev1",
}


def target_of(row: Row, scratch: Path) -> dict[str, Any]:
    """Return the arguments of `gpufit.estimate` that name the row's GPU."""
    name = row.get("gpu_profile") or (row.get("gpu") or "not stated").partition(" (")[0]
    name = _UNSTATED_GPUS.get(name, name)
    if not name.lower().startswith("rtx"):
        return {"gpu": name}
    # A profile leaves room for a desktop. A run that ran out of memory must fail on the whole card.
    target: dict[str, Any] = {"gpu": name, "memory_fraction": 1.0}
    if "Windows" in (row.get("versions") or {}).get("os", ""):
        target["gpu"] = _without_flash_attention(name, scratch)
    return target


def _without_flash_attention(name: str, scratch: Path) -> Path:
    """Return the profile file of a Windows machine, where torch has no flash kernel."""
    slug = re.sub(r" \d+gb$", "", name.lower()).replace(" ", "-")
    card = {profile.name: profile for profile in gpufit.known_gpus()}[slug]
    path = scratch / "gpu.json"
    fields = {"total_mib": card.total_mib, "capability": card.capability, "flash": False}
    path.write_text(json.dumps(fields))
    return path


def releases_of(row: Row) -> dict[str, str]:
    """Return the releases that a dialect would have found on the source's machine."""
    if group_of(row) != "configs":
        return {}
    versions = row.get("versions") or {}
    releases = {name: versions[name] for name in _READ_PACKAGES if name in versions}
    commit = (row.get("code_commit") or row.get("commit") or "")[:8]
    if commit in _LITGPT_RELEASES:
        releases["litgpt"] = _LITGPT_RELEASES[commit]
    return releases


def write_metadata(releases: dict[str, str], folder: Path) -> None:
    """With `folder` first on the path, these releases are the ones that seem to be installed."""
    for package, release in releases.items():
        info = folder / f"{package}-{release}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {package}\nVersion: {release}\n"
        )

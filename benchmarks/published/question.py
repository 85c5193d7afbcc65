"""What a user would give `gpufit estimate`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Question:
    config: Path
    values: dict[str, object] = field(default_factory=dict)  # --set
    workload: str | None = None


def write_config(settings: dict[str, Any], scratch: Path) -> Path:
    path = scratch / "train.json"
    path.write_text(json.dumps(settings, indent=2))
    return path


def stated(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that have a value."""
    return {key: value for key, value in settings.items() if value is not None}

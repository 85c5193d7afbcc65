"""The data files in profiles/. Tests validate them, so that each start need not."""

from __future__ import annotations

import hashlib
import json
import math
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from gpufit.core.folders import cache_folder
from gpufit.devices.target import Rules


def data_folder() -> Path:
    """A checkout keeps profiles/ beside the package; the wheel ships it inside."""
    package = Path(__file__).resolve().parent.parent
    checkout = package.parent / "profiles"
    return checkout if (checkout / "gpus.yaml").is_file() else package / "profiles"


def parse_yaml(text: str) -> Any:
    from ruamel.yaml import YAML

    return YAML(typ="safe").load(text)


@cache
def shipped(name: str) -> Any:
    """The data of a file. A JSON copy is cached: parsing is a fifth of a quick command's time."""
    raw = (data_folder() / f"{name}.yaml").read_bytes()
    copy = cache_folder() / f"{name}-{hashlib.sha256(raw).hexdigest()[:16]}.profiles"
    with suppress(OSError, ValueError, zlib.error):
        return json.loads(zlib.decompress(copy.read_bytes()))
    data = parse_yaml(raw.decode())
    with suppress(OSError):
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(zlib.compress(json.dumps(data).encode()))
    return data


def rules_for(budget_mib: int) -> Rules:
    values: dict[str, Any] = {}
    for row in shipped("defaults")["rules"]:
        if budget_mib < row.get("under_mib", math.inf):
            values.update(row)
    values.pop("under_mib", None)
    return Rules(**values)


def context_mib_for(total_mib: int) -> int:
    rows = shipped("defaults")["contexts"]
    covering = [row for row in rows if total_mib <= row.get("up_to_mib", math.inf)]
    return int(covering[0]["context_mib"])


def assumed_capability() -> str:
    return str(shipped("defaults")["assumed_capability"])

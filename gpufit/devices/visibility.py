"""Read CUDA_VISIBLE_DEVICES as CUDA does. NVML itself ignores it."""

from __future__ import annotations

import os
import re

from gpufit.devices.nvml import Scan


def visible_indices(scan: Scan) -> list[int]:
    """The GPUs that a training process would get, cuda:0 first."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return list(range(scan.count))
    indices: list[int] = []
    for entry in setting.split(","):
        index = _index_of(entry.strip(), scan)
        if index is None:  # the first invalid entry ends the list
            break
        if index in indices:  # a repeated one empties it
            return []
        indices.append(index)
    return indices


def order_is_uncertain(scan: Scan) -> bool:
    """Whether CUDA, which puts the fastest model first, may number GPUs otherwise than NVML."""
    by_uuid = os.environ.get("CUDA_VISIBLE_DEVICES", "").lstrip().startswith(("GPU-", "MIG-"))
    by_slot = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    models = {(card.name, card.total_mib) for card in scan.cards if card.index < scan.count}
    return len(models) > 1 and not by_uuid and not by_slot


def _index_of(entry: str, scan: Scan) -> int | None:
    if entry.startswith(("GPU-", "MIG-")):
        matches = [card for card in scan.cards if any(id_.startswith(entry) for id_ in card.ids)]
        return matches[0].index if len(matches) == 1 else None
    digits = re.match(r"\+?[0-9]+", entry)  # "1gpu" is 1
    return int(digits[0]) if digits and int(digits[0]) < scan.count else None

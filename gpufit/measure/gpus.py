"""Which GPUs a trial sees, and by what names."""

from __future__ import annotations

from gpufit.devices import nvml
from gpufit.devices.visibility import visible_indices


def visible_devices(chosen: str, *, with_others: bool) -> str:
    """Return CUDA_VISIBLE_DEVICES for the GPU with this UUID, and then the others.

    DeepSpeed's launcher takes only numbers (parse_node_config in launcher/runner.py). With
    CUDA_DEVICE_ORDER=PCI_BUS_ID they are NVML's, unless CUDA skips a GPU or one is sliced.
    """
    scan = nvml.scan()
    visible = visible_indices(scan) if with_others else []
    first = [card for card in scan.cards if chosen in (card.ids[0], str(card.index))][:1]
    cards = first + [card for card in scan.cards if card.index in visible and card not in first]
    is_sliced = any(card.ids[0].startswith("MIG-") for card in scan.cards)
    if scan.unreadable or is_sliced:
        return ",".join(card.ids[0] or str(card.index) for card in cards)
    return ",".join(str(card.index) for card in cards)

"""gpufit.apply and gpufit.restore"""

from __future__ import annotations

from functools import cache
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output import storage


def apply(
    file: str | Path | None = None, *, backup: bool = True, force: bool = False
) -> storage.Applied:
    """Put an optimized copy in place of its original: by default the last made from this folder.

    Of copies that were made together for several GPUs, it takes the one for this machine's.
    """
    return storage.apply(
        None if file is None else Path(file),
        backup=backup,
        force=force,
        local_gpu=cache(_local_gpu),
        known_targets=cache(_known_targets),
    )


def restore(config: str | Path | None = None, *, force: bool = False) -> storage.Restored:
    """Undo a config's last apply: by default the last done from this folder."""
    return storage.restore(None if config is None else Path(config), force=force)


# These two import late, since restore needs neither and should stay quick.
def _local_gpu() -> storage.LocalGpu:
    from gpufit.devices.live import pick_card
    from gpufit.devices.resolve import live_target

    card, reasons = pick_card(None)
    if card is None:
        raise GpufitError("; ".join(reasons) or "no NVIDIA GPU was found")
    target = live_target(card)
    return storage.LocalGpu(target.slug, target.kind, card.free_mib)


def _known_targets() -> set[str]:
    from gpufit.devices import known_profiles
    from gpufit.devices.names import slugify

    return {slugify(profile.name) for profile in known_profiles()}

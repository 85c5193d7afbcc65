"""gpufit.apply and gpufit.restore"""

from __future__ import annotations

from pathlib import Path

from gpufit import storage
from gpufit.errors import GpufitError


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
        local_target=_local_target,
        known_targets=_known_targets,
    )


def restore(config: str | Path | None = None, *, force: bool = False) -> storage.Restored:
    """Undo a config's last apply: by default the last done from this folder."""
    return storage.restore(None if config is None else Path(config), force=force)


# These two import late, since most applies have no choice to make and should stay quick.
def _local_target() -> str:
    from gpufit.devices import resolve_target
    from gpufit.devices.live import pick_card

    card, reasons = pick_card(None)
    if card is None:
        raise GpufitError("; ".join(reasons) or "no NVIDIA GPU was found")
    return resolve_target().slug


def _known_targets() -> set[str]:
    from gpufit.devices import known_profiles
    from gpufit.devices.names import slugify

    return {slugify(profile.name) for profile in known_profiles()}

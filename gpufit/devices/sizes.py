"""Read --target-vram."""

from __future__ import annotations

import re

from gpufit.core.errors import GpufitError

_SIZE = re.compile(r"(\d{1,3}(?:,\d{3})+|\d*\.?\d+)\s*(?:([mg])(?:i?b)?)?", re.IGNORECASE)
_EXAMPLES = "Give a size such as 5500, 5500MB or 5.5GB; a bare number is MiB."

# The CUDA context alone nearly fills less than this, and no GPU comes near the other bound.
_MIN_MIB = 256
_MAX_MIB = 1024 * 1024


def parse_vram_mib(size: int | str, least_mib: int = _MIN_MIB) -> int:
    """The size in MiB. MB is read as MiB and GB as GiB, as users of nvidia-smi mean them."""
    match = _SIZE.fullmatch(str(size).strip())
    if not match:
        raise GpufitError(f'--target-vram is "{size}", which is not a size', _EXAMPLES)
    number = float(match[1].replace(",", ""))
    in_gib = match[2] in ("g", "G")
    mib = number * 1024 if in_gib else number
    if mib < least_mib:
        meant_gib = not in_gib and number >= 1
        raise GpufitError(
            f"--target-vram {size} is under {least_mib} MiB, too little to train anything",
            f"Did you mean {match[1]}GB? A bare number is MiB." if meant_gib else _EXAMPLES,
        )
    if mib > _MAX_MIB:
        raise GpufitError(f"--target-vram {size} is more memory than any GPU has", _EXAMPLES)
    return int(mib)

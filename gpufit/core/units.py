"""Sizes are bytes inside gpufit and MiB at its edges."""

MIB = 1 << 20


def to_mib(size_bytes: int) -> int:
    """Round up, so that a need is never understated."""
    return -(-size_bytes // MIB)


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step

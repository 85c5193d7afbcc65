"""Replay real CUDA allocator traces and check every address, segment and peak.

usage: python benchmarks/allocator.py DIR

DIR holds gzipped JSON traces: `events` of [kind, address, size, stream] (a: alloc, f: free,
S: the cudaMalloc that the next alloc caused), `initial_segments`, and `expected` peaks.
"""

import gzip
import json
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from gpufit.estimation.allocator import Allocator, Block


class AtRealAddresses(Allocator):
    """Takes each new segment's address from the trace, as only the driver can know it."""

    def __init__(self) -> None:
        super().__init__()
        self.segments: list[tuple[int, int]] = []
        self.wrong_segments = 0

    def place(self, size: int) -> int:
        if not self.segments:
            self.wrong_segments += 1
            return super().place(size)
        address, real_size = self.segments.pop()
        self.wrong_segments += size != real_size
        return address

    def restore(self, segment: dict[str, Any]) -> dict[int, Block]:
        """Rebuild a segment that was in use when the recording began."""
        start, end = segment["addr"], segment["addr"] + segment["size"]
        live = {address: size for address, size, _ in segment["live"]}
        edges = sorted({start, end, *live, *(address + size for address, size in live.items())})
        blocks = [Block(a, b - a, segment["pool"] == "small") for a, b in pairwise(edges)]
        for before, after in pairwise(blocks):
            before.after, after.before = after, before
        self.allocated += segment["size"]
        self.reserved += segment["size"]
        for block in blocks:
            if block.address not in live:
                self.free(block)
        return {block.address: block for block in blocks if block.address in live}


def check(path: Path) -> bool:
    trace = json.loads(gzip.decompress(path.read_bytes()))
    allocator = AtRealAddresses()
    live: dict[int, Block] = {}
    for segment in trace["initial_segments"]:
        live |= allocator.restore(segment)
    count = misplaced = peak = 0
    for kind, address, size, _ in trace["events"]:
        if kind == "S":
            allocator.segments.append((address, size))
        elif kind == "f":
            allocator.free(live.pop(address))
        elif kind == "a":
            live[address] = allocator.allocate(size)
            count += 1
            misplaced += live[address].address != address
            peak = max(peak, allocator.allocated)
    found = {
        "allocs": count,
        "peak_reserved": allocator.peak_reserved,
        "peak_allocated": peak,
        "final_reserved": allocator.reserved,
    }
    wrong_segments = allocator.wrong_segments + len(allocator.segments)
    same_peaks = all(trace["expected"][name] == value for name, value in found.items())
    print(
        f"{path.name}: {count:,} allocations, {misplaced} misplaced, "
        f"{wrong_segments} wrong segments, peaks {'equal' if same_peaks else found}"
    )
    return same_peaks and not misplaced and not wrong_segments


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).glob("*.gz")) if len(sys.argv) == 2 else []
    if not paths:
        sys.exit(__doc__)
    results = [check(path) for path in paths]
    sys.exit(not all(results))

"""PyTorch's CUDA caching allocator at its default settings, on one stream.

The sizes and rules are those of c10/cuda/CUDACachingAllocator.cpp.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from dataclasses import dataclass

from gpufit.core.units import MIB, round_up
from gpufit.estimation.trace import Trace

BLOCK_STEP = 512
SEGMENT_STEP = 2 * MIB
SMALL_REQUEST = MIB
SMALL_SEGMENT = 2 * MIB
MEDIUM_REQUEST = 10 * MIB
MEDIUM_SEGMENT = 20 * MIB


class OutOfMemory(Exception):
    """A request fails even after the cache is emptied."""


@dataclass(slots=True, eq=False)
class Block:
    """A stretch of one segment, linked to its neighbours in that segment."""

    address: int
    size: int
    small: bool
    free: bool = False
    before: Block | None = None
    after: Block | None = None


# Free blocks in best-fit order. Addresses are unique, so the blocks are never compared.
Pool = list[tuple[int, int, Block]]


class Allocator:
    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = capacity
        self.allocated = 0
        self.reserved = 0
        self.peak_reserved = 0
        self._pools: dict[bool, Pool] = {True: [], False: []}
        self._next_address = 0

    def allocate(self, requested: int) -> Block:
        size = round_up(requested, BLOCK_STEP)
        small = size <= SMALL_REQUEST
        pool = self._pools[small]
        best = bisect_left(pool, (size,))
        block = pool.pop(best)[2] if best < len(pool) else self._new_segment(size, small)
        spare = block.size - size
        if spare >= BLOCK_STEP if small else spare > SMALL_REQUEST:
            rest = Block(block.address + size, spare, small, True, block, block.after)
            if block.after:
                block.after.before = rest
            block.after, block.size = rest, size
            insort(pool, (spare, rest.address, rest))
        block.free = False
        self.allocated += block.size
        return block

    def free(self, block: Block) -> None:
        self.allocated -= block.size
        pool = self._pools[block.small]
        before, after = block.before, block.after
        if before and before.free:
            del pool[bisect_left(pool, (before.size, before.address))]
            block.address, block.before = before.address, before.before
            block.size += before.size
            if block.before:
                block.before.after = block
        if after and after.free:
            del pool[bisect_left(pool, (after.size, after.address))]
            block.after = after.after
            block.size += after.size
            if block.after:
                block.after.before = block
        block.free = True
        insort(pool, (block.size, block.address, block))

    def place(self, size: int) -> int:
        """The address that the driver gives a new segment. It only breaks ties between blocks."""
        self._next_address += size
        return self._next_address - size

    def _new_segment(self, request: int, small: bool) -> Block:
        if small:
            size = SMALL_SEGMENT
        elif request < MEDIUM_REQUEST:
            size = MEDIUM_SEGMENT
        else:
            size = round_up(request, SEGMENT_STEP)
        if self.capacity is not None and self.reserved + size > self.capacity:
            self.empty_cache()
            if self.reserved + size > self.capacity:
                raise OutOfMemory
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return Block(self.place(size), size, small)

    def empty_cache(self) -> None:
        for pool in self._pools.values():
            kept = [entry for entry in pool if entry[2].before or entry[2].after]
            self.reserved -= sum(entry[0] for entry in pool) - sum(entry[0] for entry in kept)
            pool[:] = kept


@dataclass(frozen=True)
class Peaks:
    """torch's two peak counters, and the position in the events of the allocated peak."""

    allocated: int
    reserved: int
    position: int


def replay(trace: Trace, capacity: int | None = None) -> Peaks | None:
    """Run a trace through the allocator. None: it runs out of memory within `capacity`."""
    allocator = Allocator(capacity)
    blocks: dict[int, Block] = {}
    peak = peak_position = 0
    try:
        for position, event in enumerate(trace.events):
            if event < 0:
                allocator.free(blocks.pop(~event))
                continue
            blocks[event] = allocator.allocate(trace.sizes[event])
            if allocator.allocated > peak:
                peak, peak_position = allocator.allocated, position
    except OutOfMemory:
        return None
    return Peaks(peak, allocator.peak_reserved, peak_position)


def smallest_capacity(trace: Trace, roomy: Peaks) -> int:
    """The capacity that a trace needs, given its peaks on a roomy GPU.

    It lies between the two: a tight GPU gives back cached segments, but not half-used ones.
    """
    fails, works = (roomy.allocated - 1) // SEGMENT_STEP, roomy.reserved // SEGMENT_STEP
    while works - fails > 1:
        middle = (fails + works) // 2
        if replay(trace, middle * SEGMENT_STEP):
            works = middle
        else:
            fails = middle
    return works * SEGMENT_STEP


def highest_failure(trace: Trace, roomy: Peaks, floor: int) -> int | None:
    """The largest capacity from `floor` up at which a trace runs out of memory, if there is one.

    More room can hurt: it changes when the cache is emptied, and so which segments get pinned.
    A replay is the same at every capacity down to its own reserved peak, so none is missed.
    """
    peaks: Peaks | None = roomy
    while peaks and (capacity := peaks.reserved - 1) >= floor:
        peaks = replay(trace, capacity)
    return None if peaks else capacity

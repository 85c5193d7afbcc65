import random

import pytest

from gpufit.core.units import MIB
from gpufit.estimation.allocator import Allocator, highest_failure, replay, smallest_capacity
from gpufit.estimation.trace import Trace


def trace_of(sizes_mib, events):
    return Trace([size * MIB for size in sizes_mib], ["activations"] * len(sizes_mib), events)


@pytest.mark.parametrize(
    ("requested", "allocated", "reserved"),
    [
        (1, 512, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (10 * MIB + 1, 10 * MIB + 512, 12 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # a tail of 1 MiB is not split off
    ],
)
def test_rounds_as_torch_does(requested, allocated, reserved):
    allocator = Allocator()
    allocator.allocate(requested)
    assert (allocator.allocated, allocator.reserved) == (allocated, reserved)


def test_takes_the_smallest_block_that_is_large_enough():
    allocator = Allocator()
    blocks = [allocator.allocate(size * MIB) for size in (40, 14, 12)]
    for block in blocks:
        allocator.free(block)
    assert allocator.allocate(13 * MIB).address == blocks[1].address


def test_a_tight_gpu_gives_back_unused_segments():
    trace = trace_of([30, 40], [0, ~0, 1])
    assert replay(trace).reserved == 70 * MIB
    assert smallest_capacity(trace, replay(trace)) == 40 * MIB


def test_a_half_used_segment_is_never_given_back():
    trace = trace_of([30, 2, 40], [0, ~0, 1, 2])
    assert replay(trace).allocated == 42 * MIB
    assert replay(trace, 68 * MIB) is None
    assert smallest_capacity(trace, replay(trace)) == 70 * MIB


def test_freed_neighbours_merge_back_into_whole_segments():
    chance = random.Random(0)
    allocator = Allocator()
    blocks = [allocator.allocate(chance.randrange(1, 6 * MIB)) for _ in range(500)]
    chance.shuffle(blocks)
    for block in blocks:
        allocator.free(block)
    allocator.capacity = everything = allocator.reserved
    assert allocator.allocate(everything).size == allocator.reserved == everything


def test_a_failure_above_a_capacity_that_works_is_found():
    trace = trace_of([40, 50, 20, 60], [0, ~0, 1, 2, ~1, 3])
    assert replay(trace, 80 * MIB)
    assert replay(trace, 90 * MIB) is None  # the cached 40 is kept, and then pinned by the 20
    assert highest_failure(trace, replay(trace), 80 * MIB) == 100 * MIB - 1
    assert highest_failure(trace, replay(trace), 100 * MIB) is None

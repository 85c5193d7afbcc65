"""Count what an evaluation keeps on the GPU for all its batches, from its first few."""

from __future__ import annotations

from gpufit.core.units import MIB
from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.device.meter import meter

# An evaluation that keeps its outputs runs this long, in case it moves them off now and then.
GROWING_BATCHES = 32
UNKNOWN_LENGTH = 1000  # batches, to judge whether growth matters where a loader has no length
NEGLIGIBLE_BYTES = 4 * MIB  # of growth over all the batches that are left out
JOINED_SHARE = 0.4  # a block with this much of all that was kept holds outputs that were joined


class Growth:
    """Over one pass of a loader. Blocks of ballast stand for the batches that are left out."""

    def __init__(self, length: int | None) -> None:
        self._length = length
        self._kept: list[int] = []  # bytes after each batch
        self._peaks: list[int] = []
        self._first_block = 0  # of the latest batch
        self._ballast: list[int] = []

    def __len__(self) -> int:
        return len(self._kept)

    def note_batch(self, peak: int) -> None:
        self._kept.append(meter.requested)
        self._peaks.append(peak)

    @property
    def matters(self) -> bool:
        return (self._kept[-1] - self._kept[-2]) * self._left > NEGLIGIBLE_BYTES

    @property
    def has_ballast(self) -> bool:
        return bool(self._ballast)

    def add_ballast(self) -> None:
        """One more batch is to run beside it."""
        kept, peak = _slope(self._kept), _slope(self._peaks)
        if max(kept, peak) * self._left <= NEGLIGIBLE_BYTES:
            return
        fact = f"The evaluation keeps more on the GPU with each batch ({kept / MIB:,.1f} MiB)"
        if self._length is None:
            channel.doubt(f"{fact}, and its number of batches is not known.", "adds")
            return
        channel.assume(f"{fact}. That is counted for all {self._length:,} batches.")
        sizes = kept, peak - kept
        self._ballast = [meter.allocate(max(size * self._left, 1), "logits") for size in sizes]
        self._first_block = len(meter.sizes)

    def end(self) -> None:
        """What stands for the outputs lives as long as the last batch's do."""
        lasting, passing = self._ballast
        meter.free(passing)
        last = max(meter.alive_since(self._first_block), key=meter.sizes.__getitem__, default=None)
        if last is None:
            meter.free(lasting)
            return
        meter.tie(lasting, last)
        if self._is_joined(last):  # at each batch, by a copy
            meter.free(meter.allocate(meter.sizes[lasting] + meter.sizes[last], "logits"))
        self._first_block = len(meter.sizes)

    def joined_sizes(self) -> dict[int, int]:
        """The true sizes of the blocks in which the program has joined its outputs since."""
        later = filter(self._is_joined, range(self._first_block, len(meter.sizes)))
        return {block: meter.sizes[block] * (self._length or 0) // len(self) for block in later}

    @property
    def _left(self) -> int:
        return (self._length or UNKNOWN_LENGTH) - len(self)

    def _is_joined(self, block: int) -> bool:
        all_kept = self._kept[-2] - self._kept[0]  # the last figure includes the ballast
        return meter.sizes[block] > JOINED_SHARE * all_kept


def _slope(sizes: list[int]) -> int:
    half = len(sizes) // 2
    return max(max(sizes[-half:]) - max(sizes[:-half]), 0) // half

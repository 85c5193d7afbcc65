"""Follow an evaluation, and end it once its later batches can be told from the first."""

from __future__ import annotations

from gpufit.core.units import MIB
from gpufit.virtual_gpu.channel import channel
from gpufit.virtual_gpu.device.meter import meter
from gpufit.virtual_gpu.watch.loaders import STEERED_BATCHES, Epoch

# An evaluation that keeps its outputs runs this long, in case it moves them off now and then.
GROWING_BATCHES = 32
UNKNOWN_LENGTH = 1000  # batches, to judge whether growth matters where a loader has no length
NEGLIGIBLE_BYTES = 4 * MIB  # of growth over all the batches that are left out
CALLS_WITHOUT_A_NEW_PEAK = 32
KEPT_CALLS = 3  # later calls that set no new peak are left out of the trace
MOST_TENSORS = 400_000


class Evaluation:
    def __init__(self) -> None:
        self.start, self.end = len(meter.events), len(meter.events)  # positions in the events
        self.has_ended_a_loader = False
        self._first_block = len(meter.sizes)
        self._calls = self._quiet_calls = self._peak = self._batch_peak = 0

    def note_call(self) -> None:
        since = self.end
        peak = self._take_peak()
        is_quiet = peak <= self._peak + NEGLIGIBLE_BYTES // UNKNOWN_LENGTH
        self._quiet_calls = self._quiet_calls + 1 if is_quiet else 0
        if not is_quiet:
            self._peak = peak
        elif self._calls > KEPT_CALLS:
            meter.condense(since)
        self._calls, self.end = self._calls + 1, len(meter.events)

    @property
    def has_settled(self) -> bool:
        return self._quiet_calls >= CALLS_WITHOUT_A_NEW_PEAK

    @property
    def is_endless(self) -> bool:
        return len(meter.sizes) - self._first_block > MOST_TENSORS

    def should_end(self, epoch: Epoch, may_lose_outputs: bool) -> bool:
        """Called before each batch of a loader. Outputs made before training may be its data."""
        epoch.evaluates = epoch.source.evaluates = True
        if epoch.ballast is not None:
            meter.free(epoch.ballast)
            epoch.ballast = None
            return True
        self._take_peak()
        epoch.peaks.append(self._batch_peak)
        epoch.kept.append(meter.requested)
        self._batch_peak = 0
        if len(epoch.kept) < STEERED_BATCHES:
            return False
        left = (epoch.length or UNKNOWN_LENGTH) - epoch.batches
        is_growing = (epoch.kept[-1] - epoch.kept[-2]) * left > NEGLIGIBLE_BYTES
        if not is_growing and len(epoch.kept) == STEERED_BATCHES:
            return True
        if len(epoch.kept) < GROWING_BATCHES or not may_lose_outputs:
            return False
        half = GROWING_BATCHES // 2
        growth = (max(epoch.peaks[-half:]) - max(epoch.peaks[:-half])) // half
        return growth * left <= NEGLIGIBLE_BYTES or self._add_ballast(epoch, growth, left)

    def _take_peak(self) -> int:
        peak = meter.peak_since(self.end)
        self._batch_peak = max(self._batch_peak, peak)
        return peak

    def _add_ballast(self, epoch: Epoch, growth: int, left: int) -> bool:
        """One more batch runs, beside a block for what the others would have left."""
        fact = f"The evaluation keeps more on the GPU with each batch ({growth / MIB:,.1f} MiB)"
        if epoch.length is None:
            channel.doubt(f"{fact}, and its number of batches is not known.", "adds")
            return True
        channel.assume(f"{fact}. That is counted for all {epoch.length:,} batches.")
        epoch.ballast = meter.allocate(growth * left, "logits")
        return False

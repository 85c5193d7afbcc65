"""Buckets: ranges of sample length, each with a batch size of its own."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

from gpufit.core.errors import GpufitError
from gpufit.core.results import Bucket
from gpufit.measure.options import SearchOptions

# Output tokens for a second of speech: NeMo's default, which few transcripts exceed.
TOKENS_PER_SECOND = 12


@dataclass(frozen=True)
class Buckets:
    bounds: tuple[tuple[float, int], ...]  # ascending
    paired: bool  # the user gave the output lengths
    sample_rate: int | None
    ratio: float

    @classmethod
    def parse(
        cls, given: str | Sequence[object], sample_rate: int | None, ratio: float | None
    ) -> Buckets:
        if (sample_rate is not None and sample_rate < 1) or (ratio is not None and not ratio > 0):
            raise GpufitError("--sample-rate and --ratio must be above 0", "Correct the value.")
        text = re.sub(r"\s", "", given if isinstance(given, str) else json.dumps(list(given)))
        text = re.sub(r"\[([\d.]+),([\d.]+)\]", r"\1:\2", text) if "[[" in text else text
        items = text.strip("[]").split(",")
        length = r"\d{1,9}(\.\d+)?" if sample_rate else r"\d{1,9}"
        paired = ":" in text
        pattern = length + r":\d{1,9}" if paired else length
        numbers = [list(map(float, i.split(":"))) for i in items if re.fullmatch(pattern, i)]
        if len(numbers) < len(items) or not all(map(all, numbers)):
            raise GpufitError(
                f'--buckets is "{given}"',
                "Give lengths (5,10,20) or input:output pairs (5:60,10:120), in whole tokens, "
                "or in seconds with --sample-rate.",
            )
        ratio = ratio or (TOKENS_PER_SECOND if sample_rate else 1)
        bounds = {(n[0], int(n[1]) if paired else ceil(n[0] * ratio)) for n in numbers}
        if paired:
            ratio = max(output / length for length, output in bounds)
        return cls(tuple(sorted(bounds)), paired, sample_rate, ratio)

    def search(self, largest: Callable[[int, int, int | None], int | None]) -> list[Bucket]:
        """`largest` takes the input length, the output length and a size to start from."""
        found: list[Bucket] = []
        for length, output in reversed(self.bounds):
            last = found[0] if found and found[0].batch else None
            growth = min(last.input / length, last.output / output) if last else 1
            seed = max(int(last.batch * growth), 1) if last and last.batch else None
            batch = largest(*self.lengths(Bucket(length, output, None)), seed)
            # The longer bucket takes this one's samples too, if that costs nothing.
            if self.paired or not found or found[0].batch != batch:
                found.insert(0, Bucket(length if self.sample_rate else int(length), output, batch))
        return found

    def lengths(self, bucket: Bucket) -> tuple[int, int]:
        """In the elements of a tensor."""
        return ceil(bucket.input * (self.sample_rate or 1)), bucket.output

    def settings(self, found: list[Bucket]) -> dict[str, object]:
        """By the names of NeMo's Lhotse data loader."""
        return {
            "bucket_duration_bins": [
                [b.input, b.output] if self.paired else b.input for b in found
            ],
            "bucket_batch_size": [bucket.batch for bucket in found],
            "max_duration": found[-1].input,
            "max_tps": ceil(self.ratio * 100) / 100,
        }


def parse_buckets(
    given: str | Sequence[object] | None,
    sample_rate: int | None,
    ratio: float | None,
    options: SearchOptions | None,
) -> Buckets | None:
    if given and options and (options.run or options.fastest or options.stage == "eval"):
        hint = "Only a workload that gpufit builds can be given samples of a chosen length."
        raise GpufitError("--buckets goes with none of --run, --fastest and --stage eval", hint)
    return Buckets.parse(given, sample_rate, ratio) if given else None

"""What reading a dataset found, or why it found nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# What a framework does with a sample that is longer than its cap.
Excess = Literal["cut", "dropped", "split"]
# How the longest sample was found. All but "tokens" give an upper bound.
Method = Literal["tokens", "template", "some-bytes", "bytes"]

_BOUNDS: dict[Method, str] = {
    "template": "with an allowance for special tokens and any template",
    "some-bytes": "which is an upper bound, since some rows were counted in bytes",
    "bytes": "which is an upper bound from UTF-8 bytes, since {}",
}


class UnknownLengthsError(Exception):
    """The lengths cannot be known. Its text says why, as a clause."""


class NotLocalError(UnknownLengthsError):
    """The data is on a hub or on another machine, which is nobody's mistake."""


@dataclass(frozen=True)
class Lengths:
    source: str  # the files, in a few words
    rows: int
    longest: int  # no row has more tokens
    method: Method
    # Pairs of a length and its number of rows: of all rows, or of a random sample of them.
    counts: Sequence[Sequence[int]]
    why_bytes: str = ""  # why there was no tokenizer

    def summary(self) -> str:
        read = f"All {self.rows:,} rows of {self.source} were read"
        if self.method == "tokens":
            return f"{read}, and the longest has {self.longest:,} tokens."
        how = _BOUNDS[self.method].format(self.why_bytes)
        return f"{read}. None has over {self.longest:,} tokens, {how}."

    def loss(self, old: int | None, new: int, excess: Excess) -> str:
        """Returns what a lower cap costs, as shares of what the old one keeps."""
        old = old or self.longest
        counts = [(n, rows) for n, rows in self.counts if n <= old or excess != "dropped"]
        longer = [(min(n, old), rows) for n, rows in counts if n > new]
        samples = _share(sum(rows for _, rows in longer), sum(rows for _, rows in counts))
        kept = 0 if excess == "dropped" else new
        lost = sum((n - kept) * rows for n, rows in longer)
        tokens = _share(lost, sum(min(n, old) * rows for n, rows in counts))
        cost = "no tokens are lost" if excess == "split" else f"{tokens} of the tokens are lost"
        return (
            f"At {new:,} tokens, {samples} of the samples are {excess} and {cost} ({self._basis})."
        )

    @property
    def _basis(self) -> str:
        counted = sum(rows for _, rows in self.counts)
        rows = f"all {self.rows:,} rows"
        if counted < self.rows:
            rows = f"a random sample of {counted:,} of the {self.rows:,} rows"
        if self.method == "bytes":
            return f"by the bytes of {rows}, which overstates it"
        return f"by {rows}"


def _share(part: int, whole: int) -> str:
    share = part / whole if whole else 0
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"

"""Find the longest of many rows, and tokenize no more of them than that takes."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence

from gpufit.core.units import MIB
from gpufit.lengths.layouts import Draft
from gpufit.lengths.tokenizer import Tokenizer, most_tokens

# Of the files: as much is tokenized in any case, for the shares that a cut loses.
SAMPLE_BYTES = 8 * MIB
# Of text: after as much, a row that could be the longest is counted in bytes.
MOST_TOKENIZED = 128 * MIB
# A tokenizer needs about a hundred times the memory of its text.
_BATCH_BYTES = MIB // 4
_LARGEST_ROW = 2 * MIB


class Tally:
    """Every row is bounded by its bytes, and is tokenized only if it could be the longest."""

    def __init__(self, tokenizer: Tokenizer, file_bytes: int, cap: int | None) -> None:
        self.rows = 0
        self.counts: Counter[int] = Counter()  # the rows of the sample, by length
        self.longest = 0  # of those that were tokenized
        self.bound = 0  # on the others
        self._tokenizer, self._cap = tokenizer, cap
        self._sampled_share = SAMPLE_BYTES / max(file_bytes, 1)
        self._random = random.Random(0)
        self._waiting: list[tuple[Sequence[Draft], bool]] = []
        self._waiting_bytes = self._tokenized_bytes = 0

    def add(self, drafts: Sequence[Draft]) -> None:
        self.rows += 1
        bound = max((sum(map(most_tokens, texts)) + more for texts, more in drafts), default=0)
        is_sampled = self.rows == 1 or self._random.random() < self._sampled_share
        if bound <= _LARGEST_ROW and (is_sampled or self._could_matter(bound)):
            self._waiting.append((drafts, is_sampled))
            self._waiting_bytes += bound + 1
        else:
            self.bound = max(self.bound, bound)
            if is_sampled:
                self.counts[bound] += 1
        if self._waiting_bytes > _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        texts = [text for drafts, _ in self._waiting for draft in drafts for text in draft.texts]
        counts = iter(self._tokenizer.count(texts))
        for drafts, is_sampled in self._waiting:
            lengths = [
                sum(next(counts) for _ in draft.texts) + draft.more_tokens for draft in drafts
            ]
            length = max(lengths, default=0)
            self.longest = max(self.longest, length)
            if is_sampled:
                self.counts[length] += 1
        self._tokenized_bytes += self._waiting_bytes
        self._waiting, self._waiting_bytes = [], 0

    def _could_matter(self, bound: int) -> bool:
        """Once a row has reached the cap, it matters little by how much another is over it."""
        has_reached_cap = self._cap is not None and self.longest >= self._cap
        has_time = self._tokenized_bytes < MOST_TOKENIZED
        return bound > self.longest and has_time and not has_reached_cap

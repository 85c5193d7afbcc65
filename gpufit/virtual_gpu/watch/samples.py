"""Look through a dataset for its longest samples, since the first batches rarely have them."""

from __future__ import annotations

import random
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from torch.utils.data import TensorDataset

from gpufit.virtual_gpu.channel import channel

SECONDS_WHILE_ALIKE = 0.25
SECONDS_WHERE_SIZES_DIFFER = 20
SECONDS_OF_A_STREAM = 0.5
LEAST_SAMPLES = 16
# So many samples of exactly the largest size show that the program cuts samples there.
SAMPLES_AT_A_CAP = 8

Sizes = dict[str, int]  # of one sample, by field
_TEXT = "text:"  # begins the field of a string, whose length only hints at its tokens


@dataclass
class Survey:
    sizes: dict[int, Sizes] = field(default_factory=dict)  # by index
    total: int = 0
    is_repeatable: bool = True  # a sample has the same size each time that it is fetched

    def differing_fields(self) -> list[str]:
        first = next(iter(self.sizes.values()), {})
        return [
            name
            for name, size in first.items()
            if any(sample.get(name) != size for sample in self.sizes.values())
        ]

    def measured_fields(self) -> list[str]:
        """Those that differ, without strings where there is something better."""
        fields = self.differing_fields()
        return [name for name in fields if not name.startswith(_TEXT)] or fields

    def differs_in_numbers(self) -> bool:
        return any(not name.startswith(_TEXT) for name in self.differing_fields())

    def longest_first(self) -> list[int]:
        """The longest in each field lead, since a batch is padded field by field."""
        fields, sizes = self.measured_fields(), self.sizes
        order = sorted(sizes, key=lambda at: -sum(sizes[at].get(name, 0) for name in fields))
        leaders = [max(order, key=lambda at: sizes[at].get(name, 0)) for name in fields]
        return list(dict.fromkeys([order[0], *leaders, *order]))

    def has_the_longest(self) -> bool:
        if not self.is_repeatable or not self.differs_in_numbers():
            return False
        counts = [
            Counter(sample.get(name, 0) for sample in self.sizes.values())
            for name in self.measured_fields()
        ]
        is_capped = all(count[max(count)] >= SAMPLES_AT_A_CAP for count in counts)
        return is_capped or len(self.sizes) == self.total


def survey(dataset: Any) -> Survey:
    found = Survey(total=len(dataset))
    if isinstance(dataset, TensorDataset) or hasattr(dataset, "__array__"):
        return found
    started, allowed, first = time.monotonic(), SECONDS_WHILE_ALIKE, None
    for index in _spread(found.total):
        sizes = found.sizes[index] = sizes_of(dataset[index])
        first = sizes if first is None else first
        if allowed == SECONDS_WHILE_ALIKE and _numbers(sizes) != _numbers(first):
            allowed = SECONDS_WHERE_SIZES_DIFFER
            channel.show_progress("Looking for the longest samples")
        spent, share = time.monotonic() - started, len(found.sizes) / found.total
        is_hopeless = spent > 4 * SECONDS_WHILE_ALIKE and spent > 2 * share * allowed
        if len(found.sizes) >= LEAST_SAMPLES and (spent > allowed or is_hopeless):
            break
    if found.differs_in_numbers():
        again = found.longest_first()[:4]
        found.is_repeatable = all(sizes_of(dataset[at]) == found.sizes[at] for at in again)
    return found


def holds_larger_batches(batches: Iterator[Any], largest: Sizes) -> bool:
    """Look ahead in a stream, whose samples cannot be chosen, for as long as is cheap."""
    deadline = time.monotonic() + SECONDS_OF_A_STREAM
    for batch in batches:
        if any(size > largest.get(name, 0) for name, size in _numbers(sizes_of(batch)).items()):
            return True
        if time.monotonic() > deadline:
            break
    return False


def _spread(count: int) -> Iterator[int]:
    """Every index, beginning with both ends and a random few, since data may be sorted."""
    few = random.Random(0).sample(range(count), min(count, 10_000))
    yield from (first := dict.fromkeys([*range(count)[:1], *range(count)[-1:], *few]))
    yield from (index for index in range(count) if index not in first)


def _numbers(sizes: Sizes) -> Sizes:
    return {name: size for name, size in sizes.items() if not name.startswith(_TEXT)}


def sizes_of(sample: Any, name: str = "") -> Sizes:
    if isinstance(sample, str | bytes):
        return {_TEXT + name: len(sample)}
    if isinstance(shape := getattr(sample, "shape", None), tuple):
        return {name: prod(shape)}
    if hasattr(sample, "getbands"):  # an image of Pillow's
        return {name: prod(sample.size)}
    if isinstance(sample, list) and all(isinstance(item, int | float) for item in sample[:9]):
        return {name: len(sample)}
    if isinstance(sample, Sequence):
        is_record = isinstance(sample, tuple) or not name
        parts = [(f"{name}.{at if is_record else ''}", item) for at, item in enumerate(sample)]
    elif isinstance(sample, Mapping) or hasattr(sample, "items"):
        parts = [(f"{name}.{key}", item) for key, item in sample.items()]
    else:
        parts = [(f"{name}.{key}", getattr(sample, key)) for key in _fields(sample)]
    sizes: Counter[str] = Counter()
    for inner, item in parts:
        sizes.update(sizes_of(item, inner))
    return dict(sizes)


def _fields(record: Any) -> list[str]:
    return list(getattr(record, "__dataclass_fields__", ()))

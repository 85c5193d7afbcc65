"""Look through a dataset for its longest samples, since the first batches rarely have them."""

from __future__ import annotations

import json
import random
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

from torch.utils.data import TensorDataset

from gpufit.measure.virtual.protocol import write_whole
from gpufit.virtual_gpu.channel import channel

SECONDS_WHILE_ALIKE = 0.25
SECONDS_WHERE_SIZES_DIFFER = 30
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
        fields, sizes = self.measured_fields(), self.sizes
        return sorted(sizes, key=lambda at: -sum(sizes[at].get(name, 0) for name in fields))

    @cached_property
    def leaders(self) -> list[int]:
        """The longest sample in each field."""
        order, fields = self.longest_first(), self.measured_fields()
        longest = (max(order, key=lambda at: self.sizes[at].get(name, 0)) for name in fields)
        return list(dict.fromkeys(longest))

    @cached_property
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
    indices = _spread(found.total)
    _measure(dataset, indices, found, SECONDS_WHILE_ALIKE, until_one_differs=True)
    if not found.differs_in_numbers():
        return found
    found.is_repeatable = all(
        sizes_of(dataset[index]) == found.sizes[index] for index in found.longest_first()[:4]
    )
    if not found.is_repeatable:
        return found
    # A plan runs the program many times, mostly with the same data.
    fingerprint = zlib.crc32(repr((found.total, found.sizes)).encode())
    remembered = channel.folder / f"survey-{fingerprint}.json"
    if remembered.exists():
        found.sizes = dict(json.loads(remembered.read_bytes()))
    else:
        channel.show_progress("Looking for the longest samples")
        _measure(dataset, indices, found, SECONDS_WHERE_SIZES_DIFFER)
        write_whole(remembered, json.dumps(list(found.sizes.items())))
    return found


def _measure(
    dataset: Any,
    indices: Iterator[int],
    found: Survey,
    seconds: float,
    until_one_differs: bool = False,
) -> None:
    """Add samples to the survey for so long, or less if that will not be enough for all."""
    spent, kinds = _stopwatch(), set()
    for count, index in enumerate(indices, 1):
        found.sizes[index] = sizes_of(dataset[index])
        if until_one_differs:
            kinds.add(tuple(_numbers(found.sizes[index]).values()))
        is_hopeless = spent() > seconds / 5 and spent() * found.total / count > 2 * seconds
        is_over = spent() > seconds or (len(kinds) > 1 if until_one_differs else is_hopeless)
        if count >= LEAST_SAMPLES and is_over:
            return


def _stopwatch() -> Callable[[], float]:
    """It goes by processor time, so that a busy machine gives the same answer."""
    computed, passed = time.process_time(), time.monotonic()
    return lambda: max(time.process_time() - computed, (time.monotonic() - passed) / 5)


def holds_larger_batches(batches: Iterator[Any], largest: Sizes) -> bool:
    """Look ahead in a stream, whose samples cannot be chosen, for as long as is cheap."""
    spent = _stopwatch()
    for batch in batches:
        if any(size > largest.get(name, 0) for name, size in _numbers(sizes_of(batch)).items()):
            return True
        if spent() > SECONDS_OF_A_STREAM:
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
    kind = type(sample)  # a dict with attributes may raise anything for a name that it lacks
    if hasattr(kind, "shape"):
        return {name: prod(sample.shape)}
    if hasattr(kind, "getbands"):  # an image of Pillow's
        return {name: prod(sample.size)}
    if isinstance(sample, list) and all(isinstance(item, int | float) for item in sample[:9]):
        return {name: len(sample)}
    if isinstance(sample, Sequence):
        is_record = isinstance(sample, tuple) or not name
        parts = [(f"{name}.{at if is_record else ''}", item) for at, item in enumerate(sample)]
    elif isinstance(sample, Mapping) or hasattr(kind, "items"):
        parts = [(f"{name}.{key}", item) for key, item in sample.items()]
    else:
        parts = [(f"{name}.{key}", getattr(sample, key)) for key in _fields(kind)]
    sizes: Counter[str] = Counter()
    for inner, item in parts:
        sizes.update(sizes_of(item, inner))
    return dict(sizes)


def _fields(kind: type) -> list[str]:
    return list(getattr(kind, "__dataclass_fields__", ()))

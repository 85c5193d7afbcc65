"""Stop a trace that would take hours although each of the model's dimensions is within limits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from torch.nn.modules.module import register_module_module_registration_hook

from gpufit.core.errors import EstimateError

MOST_MODULES = 200_000  # some models have a few for each expert of each layer
MOST_TENSORS = 2_000_000  # and some loop over the positions of a sequence


def check(number: int, most: int, what: str) -> None:
    if number > most:
        raise EstimateError(
            f"the model makes more than {most:,} {what}, which is too many to trace",
            "Check its dimensions and the sequence length.",
        )


@contextmanager
def counting_modules() -> Iterator[None]:
    made = count(1)
    with register_module_module_registration_hook(
        lambda *_: check(next(made), MOST_MODULES, "modules")
    ):
        yield

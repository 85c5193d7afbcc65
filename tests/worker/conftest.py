import pytest

from gpufit.estimation.trace import Kernels, Request

ADA = Kernels.of((8, 9), flash=True)


@pytest.fixture
def take(tracer):
    return lambda run, kernels=ADA, stage="train": tracer.take(Request(run, stage, kernels))


@pytest.fixture
def total():
    """The bytes of one kind that are left when a trace ends."""

    def total(trace, category):
        alive = trace.survivors()
        return sum(trace.sizes[block] for block in alive if trace.categories[block] == category)

    return total

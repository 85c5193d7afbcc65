from dataclasses import replace

import pytest

from gpufit.core.run import Run
from gpufit.models.dimensions import first_excess
from tests.model_configs import model

RUN = Run(model("tiny/llama"), "causal-lm", 1, eval_batch=2**20, seq_len=512)


@pytest.mark.parametrize(
    ("length", "named"), [(2**23, "eval_seq_len"), (2**20, "batch x sample size")]
)
def test_the_length_of_an_evaluation_has_the_limits_of_any_other(length, named):
    assert first_excess(RUN) is None
    assert first_excess(replace(RUN, eval_seq_len=length)).name == named

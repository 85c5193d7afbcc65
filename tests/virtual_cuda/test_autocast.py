import re
from pathlib import Path

import pytest
import torch

from gpufit.virtual_cuda import autocast


def listed_in_torch(macro):
    header = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
    body = re.search(rf"#define {macro}\(_\)((?:.*\\\n)*.*)", header.read_text("utf-8"))[1]
    return set(re.findall(r"\b_\((\w+)", body))


@pytest.mark.parametrize(
    ("macro", "ours"),
    [
        ("AT_FORALL_LOWER_PRECISION_FP", autocast.LOWER),
        ("AT_FORALL_FP32_SET_OPT_DTYPE", autocast.FP32_RESULT),
        ("AT_FORALL_PROMOTE", autocast.WIDEST),
    ],
)
def test_casts_the_operations_that_the_installed_torch_does(macro, ours):
    assert {name for name in ours if "cudnn" not in name} == listed_in_torch(macro)
